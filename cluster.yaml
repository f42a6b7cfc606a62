# raypath on AWS: a CPU head, and GPU workers on spot that come and go with the work. docs/cluster.md is the guide.
# Replace every value that holds REPLACE, then run `ray up cluster.yaml` from this folder.
cluster_name: raypath  # deploy/aws/head-policy.json lets the head manage instances of this name only
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false  # a stopped node would keep its disk, and the slides cached on it

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/raypath.pem

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the jobs' drivers, and no slide or trial
    node_config:
      <<: &every_node
        ImageId: ami-REPLACE
        KeyName: raypath
        # Private subnets of one VPC. Each further zone makes spot GPUs easier to get.
        SubnetIds: [subnet-REPLACE-1, subnet-REPLACE-2]
        SecurityGroupIds: [sg-REPLACE]  # without one, Ray opens SSH to the world
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: raypath-head}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *every_node
      InstanceType: g6.4xlarge
      IamInstanceProfile: {Name: raypath-worker}
      InstanceMarketOptions:
        MarketType: spot
        SpotOptions: {SpotInstanceType: one-time, InstanceInterruptionBehavior: terminate}

file_mounts:
  /home/ubuntu/raypath-wheel: dist  # from `pip wheel --no-deps -w dist .`
cluster_synced_files: [/home/ubuntu/raypath-versions.txt]

setup_commands:
  - >-
    echo 'export
    MLFLOW_TRACKING_URI=http://REPLACE:5000
    AWS_REGION=us-east-1
    RAYPATH_NEEDS_GPU=1
    RAY_USAGE_STATS_ENABLED=0
    PATH=$HOME/venv/bin:$PATH' > ~/raypath.env
  - grep -q raypath.env ~/.bashrc || echo '. ~/raypath.env' >> ~/.bashrc
  # A new instance may still be updating itself, and hold apt's locks.
  - for try in $(seq 30); do sudo apt-get update -qq && sudo apt-get install -y -qq python3-venv && break; sleep 10; done
  - python3 -m venv ~/venv
  - mkdir -p /tmp/ray && chmod 700 /tmp/ray  # Ray spills pixels there
head_setup_commands:
  - ~/venv/bin/pip install -q ~/raypath-wheel/raypath-*.whl boto3
  - ~/venv/bin/pip freeze --exclude raypath > ~/raypath-versions.txt
  - ~/venv/bin/pip install -q --force-reinstall --no-deps ~/raypath-wheel/raypath-*.whl
worker_setup_commands:
  # A worker that starts weeks later still gets the head's versions.
  - ~/venv/bin/pip install -q -c ~/raypath-versions.txt ~/raypath-wheel/raypath-*.whl
  - ~/venv/bin/pip install -q --force-reinstall --no-deps ~/raypath-wheel/raypath-*.whl

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080 --disable-usage-stats
