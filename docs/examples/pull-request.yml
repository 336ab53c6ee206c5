name: Brownout

on: pull_request

permissions:
  contents: read
  pull-requests: write

env:
  # Replace this with a Git URL of Brownout's source. A pull request from a fork gets no repository variables.
  BROWNOUT_SOURCE: https://git.example.com/brownout.git
  # Starts your service in the foreground, from the root of a checkout.
  START: python3 -m http.server --bind 127.0.0.1 8080
  # Answers once the service is up.
  READY_URL: http://127.0.0.1:8080/

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: before
      - uses: actions/checkout@v5
        with:
          path: after

      - name: Install Brownout
        run: cargo install --locked --git "$BROWNOUT_SOURCE" brownout

      - name: Run both sides in turns
        run: |
          for _ in 1 2 3 4 5; do
            for side in before after; do
              (cd "$side" && exec setsid sh -c "exec $START") >> "$side.log" 2>&1 &
              service=$!
              curl --silent --output /dev/null --retry 60 --retry-delay 1 --retry-all-errors "$READY_URL" ||
                { echo "the service did not start ($side):"; cat "$side.log"; exit 1; }
              # A failed run is still worth comparing, but a refused run (exit code 2) is not.
              brownout run after/brownout/bench.toml --policy after/brownout/policy.toml --json >> "$side.json" || [ $? != 2 ]
              kill -- "-$service"
              wait "$service" || true
            done
          done

      - name: Compare
        shell: bash
        run: brownout compare before.json after.json --format markdown | tee comparison.md "$GITHUB_STEP_SUMMARY"

      - name: Comment
        # A fork's token cannot write.
        if: ${{ !cancelled() && !github.event.pull_request.head.repo.fork }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: if [ -s comparison.md ]; then gh pr comment "$PULL_REQUEST" --body-file comparison.md; fi
