# GPU machines on AWS: `ray up cluster/vm.yaml`, then `ray dashboard cluster/vm.yaml` for a tunnel.
# Only SSH is open to the outside, and the launcher gives every node Ray's token.
# Keep --data and --out at s3:// URIs, and push cluster/Dockerfile's image to your registry first.
cluster_name: actwise
max_workers: 8
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: actwise:latest
  container_name: actwise
  run_options: ["--ulimit nofile=65536:65536"]
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 1
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: p5.48xlarge
      # Ray's default role for workers has no access to S3. This one must be able to write --out.
      IamInstanceProfile: {Name: ray-autoscaler-v1}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
setup_commands: []
head_setup_commands:
  - pip install --user boto3
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
