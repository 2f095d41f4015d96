"""What a fitted model is and does without scikit-learn, which takes a second to import."""
