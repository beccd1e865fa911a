//! Runs the coordinators of 20 to 40 hosts through seeded faults. `TIDEMILL_SEEDS` sets the number of cases.

mod world;

use std::time::Duration;

use fastrand::Rng;

use self::world::{FAILOVER_AFTER, Fault, PATIENCE, World};

const FAULTS: [Fault; 4] = [Fault::Killed, Fault::Frozen, Fault::NoStore, Fault::NoBroker];
/// Enough for every host to download its own tasks and its standby copies.
const SETTLING: Duration = Duration::from_secs(240);
/// A few heartbeats, and less than a download.
const HANDOVER: Duration = Duration::from_secs(3);

fn settled_worlds() -> impl Iterator<Item = (World, usize)> {
    let seeds = std::env::var("TIDEMILL_SEEDS").map_or(2, |count| count.parse().unwrap());
    (0..seeds).map(|seed| {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let hosts = random.usize(20..=40);
        let tasks = random.u32(hosts as u32..3 * hosts as u32);
        let standbys = 1 + seed as usize % 2;
        let mut world = World::new(random, hosts, tasks, standbys);
        settle(&mut world, standbys);
        (world, standbys)
    })
}

/// Ends all faults. Each task must then come to run on one host, with just its standbys, and no loan may last.
#[track_caller]
fn settle(world: &mut World, standbys: usize) {
    (0..world.hosts.len()).for_each(|host| world.heal(host));
    world.run_for(SETTLING);
    let copied: Vec<_> = world.hosts.iter().map(|host| host.coordinator.tasks_to_copy()).collect();
    for task in world.tasks() {
        let running = world.hosts.iter().filter(|host| host.runs(task)).count();
        let copying = world.hosts.iter().zip(&copied).filter(|(_, copied)| copied.contains(&task));
        let copies: Vec<_> = copying.map(|(host, _)| host.has_on_disk(task)).collect();
        assert_eq!((running, copies), (1, vec![true; standbys]), "task {task}");
    }
    assert!(world.hosts.iter().all(|host| !host.coordinator.awaits_peers()));
}

#[test]
fn a_failed_hosts_tasks_resume_without_a_download_and_the_others_stay_where_they_are() {
    for (mut world, standbys) in settled_worlds() {
        for fault in FAULTS {
            let place = |world: &World, task| world.hosts.iter().position(|host| host.runs(task));
            let before: Vec<_> = world.tasks().map(|task| place(&world, task)).collect();
            let failed = before[world.random.usize(..before.len())].unwrap();
            world.hosts[failed].fault = Some(fault);
            world.run_for(HANDOVER + if fault == Fault::NoStore { PATIENCE } else { FAILOVER_AFTER });
            for (task, before) in world.tasks().zip(before) {
                let now = place(&world, task);
                assert!(now.is_some() && (now == before || before == Some(failed)), "task {task} after {fault:?}");
            }
            let is_awake = matches!(fault, Fault::NoStore | Fault::NoBroker);
            assert!(!is_awake || world.hosts[failed].coordinator.tasks_to_run().is_empty(), "{fault:?}");
            settle(&mut world, standbys);
        }
        assert!(world.loans_seen > 0, "the broker always chose the standby");
    }
}

#[test]
fn the_cluster_settles_after_faults_that_overlap() {
    for (mut world, standbys) in settled_worlds() {
        for _ in 0..150 {
            let host = world.random.usize(..world.hosts.len());
            match world.hosts[host].fault {
                None if world.random.bool() => world.hosts[host].fault = world.random.choice(FAULTS),
                _ => world.heal(host),
            }
            let pause = Duration::from_millis(world.random.u64(..4000));
            world.run_for(pause);
        }
        assert!(world.loans_seen > 0);
        settle(&mut world, standbys);
    }
}

#[test]
fn every_host_comes_back_after_an_outage_of_the_store() {
    for (mut world, standbys) in settled_worlds() {
        world.hosts.iter_mut().for_each(|host| host.fault = Some(Fault::NoStore));
        world.run_for(PATIENCE + HANDOVER);
        assert!(world.hosts.iter().all(|host| host.coordinator.tasks_to_run().is_empty()));
        settle(&mut world, standbys);
    }
}
