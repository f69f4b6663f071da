"""Cache the output of stages as artifacts: folders that are keyed by their inputs and published atomically.

`stage` defines a stage and `store` builds it, from inputs that `integrity` has checked. `gc`, `verification`, `latest`
and `remote` maintain and share the results.
"""
