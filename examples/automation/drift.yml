# Fails if the cluster differs from the spec. It needs the age key, because only an administrator can read a node's config.
name: Drift
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  drift:
    # The runner must have ichor installed, and be able to reach the nodes.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - run: ichor plan --exit-code --markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          SOPS_AGE_KEY: ${{ secrets.SOPS_AGE_KEY }}
