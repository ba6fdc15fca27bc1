# Runs this checkout's code on a cluster whose image has the dependencies:
#   ray job submit --working-dir . --runtime-env cluster/runtime-env.yaml -- \
#     python jobs/pretrain.py --data URI --out URI
excludes: [/runs/, /tests/, /docs/, /build/, /dist/, ".*_cache/"]
env_vars:
  PYTHONPATH: platform # Relative to the uploaded folder, where every worker starts.
  RAY_CHDIR_TO_TRIAL_DIR: "0"
  RAY_JOB_STOP_WAIT_TIME_S: "120" # So that `ray job stop` leaves time for a checkpoint.
