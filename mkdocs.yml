site_name: poisonguard
site_description: Find poisoned training rows, refit without them, and gate model registration.
site_dir: build/site
strict: true
use_directory_urls: false # So that the built site also opens from a folder.
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from elsewhere.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
nav:
  - index.md
  - Guard a fit: [guard.md, detection.md, trainers.md, cli.md, files.md, drill.md, examples.md]
  - Retrain: [retraining.md, integrations.md]
  - Review: [review.md, report.md, verdicts.md]
  - Gate: [gate.md, mlflow.md, stores.md]
  - Respond to an incident: [incident.md, explain.md]
  - Reference: [reference.md]
  - Methods and measurements: [measurements.md, speed.md, influence.md, influence-trees-networks.md]
