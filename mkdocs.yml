# `make docs` builds the manual into build/site. It reads the docstrings without importing the package.
site_name: tf_sparse_ops
site_dir: build/site
use_directory_urls: false  # The pages then open from the disk too.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [python/manual/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, tf_sparse_ops]
extra_css: [site.css]

theme:
  name: material
  font: false  # Its fonts would come from the network.
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [python/manual/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # Some signatures are Keras's, which only an import shows. The tests compare them.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_", "!^compute_mask$"]
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: index.md
  - Set up:
      - install.md
      - CHANGELOG.md
      - From TorchRec or PyG: tutorials/from_pytorch.md
      - migrating.md
  - Rank:
      - Tutorial: tutorials/recommender.md
      - choosing.md
      - collection.md
      - dynamic_tables.md
      - optimizers.md
      - keras.md
  - Retrieve: retrieval.md
  - Learn on graphs:
      - Tutorial: tutorials/graph_network.md
      - graph_layers.md
      - graph_data.md
      - links.md
      - graphs.md
  - Scale out:
      - distributed.md
      - saving.md
      - gpu.md
  - Serve:
      - serving.md
      - quantized_tables.md
  - Reference:
      - api.md
      - api/functions.md
      - api/layers.md
      - api/optimizers.md
      - api/data.md
      - conventions.md
      - embedding_bag.md
      - hashed_embedding_bag.md
      - sparse_apply_ftrl.md
      - stochastic_cast.md
      - rank_attention.md
  - The project:
      - examples.md
      - benchmarks.md
      - architecture.md
      - CONTRIBUTING.md
