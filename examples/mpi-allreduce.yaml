# Four processes on two workers add up their ranks. It needs no operator and no sshd, only Open MPI and mpi4py.
name: mpi-all-reduce
framework: mpi
replicas: 2
processesPerPod: 2
image: condaforge/miniforge3
setup: mamba install --yes --quiet openmpi mpi4py
resources: {cpu: 500m, memory: 1Gi}
command: mpirun --bind-to none python allreduce.py
files:
  allreduce.py: |
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    total = world.allreduce(world.rank + 1)
    hosts = set(world.allgather(MPI.Get_processor_name()))
    print(f"rank {world.rank} of {world.size}: the sum is {total} over {len(hosts)} pods")
