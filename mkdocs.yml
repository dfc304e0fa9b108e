site_name: jaxpool
site_description: Pooling for JAX and Flax
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
nav:
  - index.md
  - install.md
  - from-flax.md
  - Guide: [windows.md, rows.md, boxes.md, layers.md, recipes.md, sharding.md, tools.md, porting.md]
  - Details: [rules.md, speed.md, accelerators.md, check.md, reference.md]
  - Inside: [architecture.md, native.md]
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # One entry of a docstring may describe several arguments, and types are in signatures.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: public
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false
