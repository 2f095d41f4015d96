"""One pipeline for every model: split, settle the settings, train, finish and calibrate."""
