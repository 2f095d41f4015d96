site_name: unbraid
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
theme: readthedocs
nav:
  - README.md
  - Jobs: [docs/catalogue.md, docs/drawing.md, docs/nuisance.md, docs/papers.md, docs/report.md]
  - Reference:
      - docs/data.md
      - docs/training.md
      - docs/keeping.md
      - docs/api.md
      - docs/mathematics.md
      - benchmarks/README.md
      - docs/architecture.md
      - CHANGELOG.md
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
extra_javascript: [https://cdn.jsdelivr.net/npm/mathjax@3.2.2/es5/tex-mml-chtml.js]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            inherited_members: true
            filters:
              - "!^_"
              # These serve the other packages, and may change.
              - "!^(as_array|compute_device|contents|edited_batches|embed|encode_parts|fitted)$"
              - "!^(forget_subjects|keypoints_of|loaded|of|pair_score|points)$"
            show_root_heading: true
            show_source: false
            show_bases: false
