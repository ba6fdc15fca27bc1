# GPU machines on AWS, started by Ray's launcher. Only SSH is open, and every node gets Ray's token.
# 1. Deploy aws.yaml, and push the Dockerfile's image, built with EFA, to ECR.
# 2. Fill in BUCKET, GROUP and PLACEMENT from its outputs, and REGISTRY and a public SUBNET.
# 3. ray up cluster/vm.yaml
cluster_name: actwise
max_workers: 8
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: REGISTRY/actwise:latest
  container_name: actwise
  run_options:
    - --ulimit nofile=65536:65536
    - --env ACTWISE_RUNS=s3://BUCKET/runs
  head_run_options: # Only a job's driver talks to MLflow, so a store on the head is enough.
    - --volume actwise:/shared
    - --env MLFLOW_TRACKING_URI=sqlite:////shared/mlflow.db
  worker_run_options:
    - --gpus all
    - --device /dev/infiniband
    - --ulimit memlock=-1
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # Ray's default image has a driver too old for torch's CUDA.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: actwise-head}
      SubnetIds: [SUBNET]
      SecurityGroupIds: [GROUP]
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 192, GPU: 8}
    node_config:
      InstanceType: p5.48xlarge
      ImageId: *image
      IamInstanceProfile: {Name: actwise-worker}
      Placement: {GroupName: PLACEMENT}
      # With a NAT gateway in place of the public address, list one for each of the 32 cards.
      NetworkInterfaces:
        - {DeviceIndex: 0, InterfaceType: efa, SubnetId: SUBNET, Groups: [GROUP], AssociatePublicIpAddress: true}
      BlockDeviceMappings: *disk
initialization_commands:
  - aws ecr get-login-password | docker login --username AWS --password-stdin REGISTRY
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
