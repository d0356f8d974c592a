# `agents serve` on PostgreSQL, for Ray's cluster launcher. docs/guides/deploying.md goes through it.
# It holds no secret: those are in the two files of ~/.config/swarmlog/cluster, on your machine.
cluster_name: swarmlog
max_workers: 2

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It has the server and the supervisor. Sessions and agents go to workers.
    node_config:
      InstanceType: m7i.large
      ImageId: &image  # Ubuntu 24.04, in any region. Ray's own default is too old for swarmlog.
        resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 50, Encrypted: true}}]
      MetadataOptions: {HttpTokens: required}
      IamInstanceProfile: {Name: swarmlog-head}  # Without one, Ray grants all of EC2 and S3.
  worker:
    min_workers: 2  # Actors reserve no CPU, so their load never makes Ray add a node.
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      MetadataOptions: {HttpTokens: required}

file_mounts:
  ~/swarmlog: .
  ~/app: examples/support  # Your app's folder.
  ~/secrets: ~/.config/swarmlog/cluster
rsync_exclude: ["**/.git", "**/.venv", "**/.env", "**/.swarmlog", "**/__pycache__"]
rsync_filter: [.gitignore]

setup_commands:
  - chmod -R go-rwx ~/secrets
  - cloud-init status --wait || true  # Until it has finished, apt may be locked.
  - test -d ~/venv || (sudo apt-get update && sudo apt-get install -y python3-venv)
  - test -d ~/venv || python3 -m venv ~/venv
  - cd ~/swarmlog && ~/venv/bin/pip install -c constraints.txt ".[postgres]" "ray[default]" boto3
  - test ! -f ~/app/requirements.txt || ~/venv/bin/pip install -r ~/app/requirements.txt
  - |
    cat > ~/ray.env <<'END'
    export PATH=~/venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=~/secrets/ray-token
    END
  - grep -q ray.env ~/.bashrc || echo '. ~/ray.env' >> ~/.bashrc

head_setup_commands: []  # Ray's default would run the system's pip, which this image lacks.

head_start_ray_commands:
  - sudo systemctl stop swarmlog || true  # It drains its turns first.
  - . ~/ray.env; ray stop
  - >-
    . ~/ray.env; ulimit -n 65536;
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
  - >-
    sudo systemd-run --unit swarmlog --collect --uid $USER --working-directory ~/app
    -p EnvironmentFile=$HOME/secrets/env -p Restart=always -p RestartSec=2 -p KillMode=mixed
    bash -c '. ~/ray.env; RAY_ADDRESS=auto
    exec agents serve --app app.py:swarm --host 0.0.0.0 --port 8000'

worker_start_ray_commands:
  - . ~/ray.env; ray stop
  - . ~/ray.env; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
