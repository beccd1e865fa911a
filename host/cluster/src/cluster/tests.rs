//! Takes a cluster through its life on an in-memory broker and object store.

use std::time::Duration;

use object_store::memory::InMemory;
use tidemill_core::connector::Outages;
use tidemill_core::limits::Caps;
use tidemill_core::record::KeyPlan;
use uuid::Uuid;

use super::*;
use crate::broker::TaskAssigner;
use crate::broker::memory::MemoryBroker;
use crate::objects::encode;
use crate::spec::{FORMAT, Layout, Shuffle};

/// Less than any job asks for.
const MESSAGE_BYTES_MAX: usize = 2 << 20;

/// A cluster of two tasks and two stages.
fn spec(number: u64) -> ClusterSpec {
    let shuffle = Shuffle {
        name: "out".into(),
        input: "in".into(),
        key: KeyPlan::Single("key".into()),
        from_stage: 0,
        to_stage: 1,
    };
    ClusterSpec {
        format: FORMAT,
        number,
        id: Uuid::from_u128(u128::from(number) << 96),
        job: "job".into(),
        is_decommissioned: false,
        tasks: 2,
        partitions: [("in".into(), 2)].into(),
        replicas: 1,
        message_bytes_max: None,
        layout: Layout {
            topics: [("in".into(), "in".into())].into(),
            heads: vec!["count".into()],
            shuffles: vec![shuffle],
        },
        replaces: None,
        restored: None,
        sinks: Vec::new(),
        tables: Default::default(),
    }
}

#[test]
fn a_cluster_is_bootstrapped_replaced_and_decommissioned() -> Result<()> {
    let root = Store::new(Arc::new(InMemory::new()), "store");
    let broker = MemoryBroker::new(MESSAGE_BYTES_MAX);
    let outages = Outages::default();
    let topics = InternalTopics::new(&broker, Caps::USUAL, &outages);
    let bootstrap = |number| {
        let mut spec = spec(number);
        spec.message_bytes_max = topics.validate(&spec)?;
        spec.create(&root)?;
        let mut cluster = Cluster::new(spec, &root);
        cluster.finish_bootstrap(&topics, true)?;
        // Stands for what its hosts write.
        cluster.own.put("data".to_string(), encode(&number).into())?;
        Ok::<_, Error>(cluster)
    };

    let first = bootstrap(1)?;
    assert_eq!(broker.topic_names(), ["tidemill-job-00000001-by-count-0", "tidemill-job-00000001-tasks"]);
    assert_eq!(first.spec.message_bytes_max, Some(MESSAGE_BYTES_MAX));
    assert!(matches!(bootstrap(1), Err(Error::Fenced)), "only one host may bootstrap a cluster");

    // The task topic has a partition for each task. A task moves only after its host has given it up.
    let join = || broker.join(&first.spec.task_topic(), Duration::ZERO, Box::new(drop));
    let early = join()?;
    early.poll(Duration::ZERO)?;
    let late = join()?;
    late.poll(Duration::ZERO)?;
    assert!(early.is_confirmed(1) && !late.is_confirmed(1));
    early.poll(Duration::ZERO)?;
    late.poll(Duration::ZERO)?;
    assert!(early.is_confirmed(0) && late.is_confirmed(1) && !early.is_confirmed(1));

    let second = bootstrap(2)?;
    assert_eq!(broker.topic_names(), ["tidemill-job-00000002-by-count-0", "tidemill-job-00000002-tasks"]);
    assert!(first.own.list("")?.is_empty());
    assert!(matches!(first.check_current(), Err(Error::Refused(_))));
    second.check_current()?;

    second.mark_decommissioned()?;
    second.delete_data(Some(&broker))?;
    assert!(broker.topic_names().is_empty() && second.own.list("")?.is_empty());
    assert!(ClusterSpec::latest(&root)?.is_some_and(|last| last.is_decommissioned));
    Ok(())
}
