# Comments on each pull request with what it would change. It needs no key and no access to the cluster.
name: Plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  plan:
    # A pull request from a fork gets a token that cannot comment.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          # This is the merge commit. Its first parent is the branch that the pull request would change.
          fetch-depth: 2
          persist-credentials: false
      - run: cargo install --locked --git "$ICHOR_GIT_URL" ichor-cli
        env:
          ICHOR_GIT_URL: ${{ vars.ICHOR_GIT_URL }}
      - run: ichor plan --against git:HEAD^1 --markdown > "$RUNNER_TEMP/plan.md"
      - run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/plan.md"
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
