//! Reads how much CPU time and memory a container has used.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Linux counts a process's CPU time in these ticks on every architecture that runs containers.
const PROCESS_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// The CPU time so far.
    pub cpu: Duration,
    /// The bytes in use, without the cache of files, which the kernel takes back when it has to.
    pub memory: u64,
    pub cache: u64,
    /// The most that memory and cache have ever come to, or 0 where the kernel does not say.
    pub high_water: u64,
}

pub enum Meter {
    CgroupV1 {
        cpu: PathBuf,
        memory: PathBuf,
    },
    CgroupV2(PathBuf),
    /// A process and its descendants, which have no cgroup to themselves.
    Processes(u32),
}

impl Meter {
    pub fn of_own_container() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::of_cgroup(Path::new("/sys/fs/cgroup"), &membership)
    }

    /// A container mostly has its own cgroup at the mount. A privileged one sees the node's tree.
    fn of_cgroup(mount: &Path, membership: &str) -> Self {
        let folder_of = |controller: &str| {
            let own = membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                let is_wanted = controllers.split(',').any(|name| name == controller);
                is_wanted.then(|| mount.join(controller).join(path))
            });
            own.filter(|folder| folder.is_dir())
                .unwrap_or_else(|| mount.join(controller))
        };
        if mount.join("cgroup.controllers").exists() {
            return Self::CgroupV2(folder_of(""));
        }
        Self::CgroupV1 {
            cpu: folder_of("cpuacct"),
            memory: folder_of("memory"),
        }
    }

    pub fn read(&self) -> Option<Reading> {
        match self {
            Self::CgroupV1 { cpu, memory } => {
                let stat = text(memory, "memory.stat")?;
                let cache =
                    field(&stat, "total_active_file")? + field(&stat, "total_inactive_file")?;
                Some(Reading {
                    cpu: Duration::from_nanos(number(cpu, "cpuacct.usage")?),
                    memory: number(memory, "memory.usage_in_bytes")?.saturating_sub(cache),
                    cache,
                    high_water: number(memory, "memory.max_usage_in_bytes").unwrap_or(0),
                })
            }
            Self::CgroupV2(folder) => {
                let stat = text(folder, "memory.stat")?;
                let cache = field(&stat, "active_file")? + field(&stat, "inactive_file")?;
                Some(Reading {
                    cpu: Duration::from_micros(field(&text(folder, "cpu.stat")?, "usage_usec")?),
                    memory: number(folder, "memory.current")?.saturating_sub(cache),
                    cache,
                    high_water: number(folder, "memory.peak").unwrap_or(0),
                })
            }
            Self::Processes(first) => read_tree(*first),
        }
    }

    pub fn memory_limit(&self) -> Option<u64> {
        match self {
            Self::CgroupV1 { memory, .. } => number(memory, "memory.limit_in_bytes"),
            Self::CgroupV2(folder) => number(folder, "memory.max"),
            Self::Processes(_) => None,
        }
    }

    /// Counts the processes that the kernel has killed for want of memory.
    pub fn memory_kills(&self) -> u64 {
        let events = match self {
            Self::CgroupV1 { memory, .. } => text(memory, "memory.oom_control"),
            Self::CgroupV2(folder) => text(folder, "memory.events"),
            Self::Processes(_) => None,
        };
        field(&events.unwrap_or_default(), "oom_kill").unwrap_or(0)
    }
}

fn read_tree(process: u32) -> Option<Reading> {
    let folder = PathBuf::from(format!("/proc/{process}"));
    let stat = text(&folder, "stat")?;
    // After the program's name, fields 11 to 14 have its own times and those of its ended children.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    let ticks: u32 = times.flat_map(str::parse::<u32>).sum();
    let mut reading = Reading {
        cpu: PROCESS_TICK * ticks,
        memory: field(&text(&folder, "status")?, "RssAnon:").unwrap_or(0) << 10,
        ..Reading::default()
    };
    for thread in fs::read_dir(folder.join("task")).ok()?.flatten() {
        let children = text(&thread.path(), "children").unwrap_or_default();
        for child in children.split_whitespace().flat_map(str::parse) {
            let of_child = read_tree(child).unwrap_or_default();
            reading.cpu += of_child.cpu;
            reading.memory += of_child.memory;
        }
    }
    Some(reading)
}

fn text(folder: &Path, file: &str) -> Option<String> {
    fs::read_to_string(folder.join(file)).ok()
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    text(folder, file)?.trim().parse().ok()
}

/// Finds a value in lines that each have a name and a number.
fn field(lines: &str, name: &str) -> Option<u64> {
    lines.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let whole = root.path().join(path);
            fs::create_dir_all(whole.parent().unwrap()).unwrap();
            fs::write(whole, content).unwrap();
        }
        root
    }

    const EXPECTED: Reading = Reading {
        cpu: Duration::from_millis(1500),
        memory: 700,
        cache: 300,
        high_water: 2000,
    };

    #[test]
    fn a_privileged_container_finds_its_own_cgroup_v2_in_the_nodes_tree() {
        let root = tree(&[
            ("cgroup.controllers", "cpu memory\n"),
            ("cpu.stat", "usage_usec 999999999\n"),
            ("pods/own/cpu.stat", "usage_usec 1500000\nuser_usec 1\n"),
            ("pods/own/memory.current", "1000\n"),
            ("pods/own/memory.peak", "2000\n"),
            ("pods/own/memory.max", "max\n"),
            (
                "pods/own/memory.events",
                "oom 3\noom_kill 2\noom_group_kill 0\n",
            ),
            (
                "pods/own/memory.stat",
                "anon 600\nfile 400\nshmem 100\ninactive_file 200\nactive_file 100\n",
            ),
        ]);
        let meter = Meter::of_cgroup(root.path(), "0::/pods/own\n");
        assert_eq!(meter.read(), Some(EXPECTED));
        assert_eq!(meter.memory_limit(), None);
        assert_eq!(meter.memory_kills(), 2);
    }

    #[test]
    fn a_container_has_its_cgroup_v1_at_the_mount() {
        let root = tree(&[
            ("cpuacct/cpuacct.usage", "1500000000\n"),
            ("memory/memory.usage_in_bytes", "1000\n"),
            ("memory/memory.max_usage_in_bytes", "2000\n"),
            ("memory/memory.limit_in_bytes", "4096\n"),
            (
                "memory/memory.oom_control",
                "oom_kill_disable 0\noom_kill 1\n",
            ),
            (
                "memory/memory.stat",
                "active_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n",
            ),
        ]);
        let meter = Meter::of_cgroup(root.path(), "4:memory:/pods/own\n2:cpu,cpuacct:/pods/own\n");
        assert_eq!(meter.read(), Some(EXPECTED));
        assert_eq!(meter.memory_limit(), Some(4096));
        assert_eq!(meter.memory_kills(), 1);
    }

    #[test]
    fn a_container_without_cgroup_files_has_no_reading() {
        assert_eq!(Meter::of_cgroup(tree(&[]).path(), "").read(), None);
    }
}
