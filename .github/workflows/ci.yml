name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A new push to a pull request cancels that pull request's earlier run.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      # Ubuntu's `chromium` package is a snap, so the browser tests use the Chrome that the runner already has.
      CHROMIUM: /usr/bin/google-chrome
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - uses: actions/setup-node@v6
        with:
          node-version: "20"

      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - uses: mamba-org/setup-micromamba@v2

      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95

      - name: Make room for PyTorch, Spark and the build
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet

      - name: Run the tests as root
        # Some tests mount disks and make network namespaces, which needs root. sudo resets PATH and HOME, so the
        # toolchains' locations are passed on. Other tests drop root's right to ignore file permissions, and must
        # still reach the binary under the runner's home.
        run: |
          chmod o+rx "$HOME"
          sudo --preserve-env=CI,CHROMIUM \
            env PATH="$PATH" RUSTUP_HOME="$HOME/.rustup" CARGO_HOME="$HOME/.cargo" \
            .ci/run
