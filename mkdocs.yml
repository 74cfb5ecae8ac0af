site_name: tf_boosted
site_description: Gradient boosted trees as native Keras 3 models
use_directory_urls: false  # So that the pages also work when opened as files.
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.
  navigation_depth: 2

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [docs]  # Or a clone's uncompiled package would hide the installed one.
          options:
            force_inspection: true  # The constructors' shared arguments are added on import.
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_signature: false
            show_source: false

nav:
  - index.md
  - Getting started:
      - install.md
      - tutorial.md
      - upgrading.md
  - Training:
      - inputs.md
      - training.md
      - validation.md
      - tuning.md
      - settings.md
      - accuracy.md
      - losses.md
      - uncertainty.md
      - survival.md
      - sklearn.md
  - With TensorFlow:
      - preprocessing.md
      - networks.md
      - large_data.md
      - streaming.md
      - distribution.md
  - Using a model:
      - explaining.md
      - saving.md
      - export.md
  - Coming from elsewhere:
      - other_boosters.md
      - importing.md
      - migrating.md
      - tfbt.md
  - Reference:
      - api.md
      - ops.md
      - format.md
      - benchmarks.md
      - architecture.md
