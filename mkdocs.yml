site_name: jaxmle
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            members_order: source
            heading_level: 3
nav:
  - index.md
  - Fitting:
      - fitting.md
      - models.md
      - own-models.md
      - penalties.md
      - batches.md
      - groups.md
      - joint.md
  - Reading a fit:
      - results.md
      - statuses.md
      - inference.md
      - checking.md
  - In your work:
      - jax.md
      - dask.md
      - command-line.md
      - saving.md
      - scikit-learn.md
      - coming-from.md
  - Facts:
      - reference.md
      - special.md
      - limits.md
      - benchmarks.md
      - architecture.md
