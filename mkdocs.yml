site_name: proxy-harness
strict: true
use_directory_urls: false
hooks: [docs/hooks.py]
theme: {name: mkdocs, highlightjs: false, color_mode: light}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_labels: false
            show_attribute_values: false
            show_signature_annotations: true
            show_if_no_docstring: true
            members_order: source
            separate_signature: true
            filters: ["!^_", "!^model_config$"]
            docstring_options: {warnings: false}
markdown_extensions: [md_in_html, pymdownx.escapeall, pymdownx.superfences, toc]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
not_in_nav: |
  /README.md
  /reports/*/report.md
nav:
  - docs/tutorial.md
  - Recipes:
      - docs/recipes/when-to-stop.md
      - docs/recipes/rank-models.md
      - docs/recipes/own-data.md
      - docs/recipes/own-loop.md
      - docs/recipes/optuna.md
      - docs/recipes/spend-trainings.md
      - docs/recipes/new-proxy.md
      - docs/recipes/spreadsheet.md
      - docs/recipes/search-and-train.md
      - docs/recipes/share.md
      - docs/recipes/gate.md
  - Studies:
      - docs/running.md
      - docs/proxies.md
      - docs/zero-cost.md
      - docs/spaces.md
      - docs/ground-truth.md
      - docs/data.md
      - docs/statistics.md
      - docs/store.md
      - docs/speed.md
      - docs/gpu.md
      - docs/cluster.md
  - Your own:
      - docs/your-models.md
      - docs/your-training.md
      - docs/your-files.md
      - docs/tasks.md
      - docs/plugins.md
      - docs/python.md
  - Commands:
      - docs/curves.md
      - docs/select.md
      - docs/calibrate.md
      - docs/tune.md
      - docs/search.md
      - docs/train.md
      - docs/simulate.md
  - Findings: [reports/README.md, docs/optimizers.md, docs/papers.md, docs/limits.md]
  - Reference:
      - Overview: docs/reference.md
      - reference/keys.md
      - reference/settings.md
      - reference/python.md
      - docs/glossary.md
      - docs/formats.md
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
