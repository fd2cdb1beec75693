# The manual as a site, with a reference made from the docstrings: `tools/run docs`.
site_name: jax-distlinalg-plugin
site_dir: build/site
use_directory_urls: false # so that it can be read from disk
strict: true
validation:
  anchors: warn
hooks: [tools/site_hooks.py]

theme:
  name: readthedocs
  highlightjs: false

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [tools/site_hooks.py:LazyNames]
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false }
            filters: ["!^_", "!^initialize$"]
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 88
