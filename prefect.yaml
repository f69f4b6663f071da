# A deployment for a work pool whose workers have recmill installed. docs/operations.md has the steps.
name: recmill

# Nothing is cloned: the flow is imported from the installed package.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $RECMILL_DATA_DIR }}"

deployments:
  - name: nightly
    entrypoint: flows.schedule.scheduled
    parameters:
      recipe: ml-latest-small
      model: gmcf
      # As after --set. Paths must be absolute.
      settings: {}
      data_dir: "{{ $RECMILL_DATA_DIR }}"
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: recmill
      job_variables:
        env:
          PREFECT_LOGGING_EXTRA_LOGGERS: recmill
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
