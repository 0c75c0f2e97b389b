# GitHub Actions. Copy this to .github/workflows/, and audit.sh to the repository's root.
name: Audit the training data
on:
  pull_request:
    paths: ["data/**"]
permissions:
  contents: read
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt # It gives poisonguard by its git URL.
      - name: Audit
        run: bash audit.sh data/train.csv --target price --max-removed 0.02
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: audit
          path: report.html
