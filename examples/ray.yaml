# A head and a worker each run one task. It runs as a RayJob where KubeRay is installed, and as Jobs elsewhere.
name: ray-tasks
framework: ray
replicas: 2
image: rayproject/ray:2.54.0
resources: {cpu: 1, memory: 2Gi}
command: python tasks.py
files:
  tasks.py: |
    import socket

    import ray


    @ray.remote(num_cpus=1)
    class Host:
        def name(self):
            return socket.gethostname()


    ray.init()
    cpus = int(ray.cluster_resources()["CPU"])
    hosts = [Host.remote() for _ in range(cpus)]
    names = set(ray.get([host.name.remote() for host in hosts]))
    print(f"{cpus} CPUs on {len(names)} pods")
