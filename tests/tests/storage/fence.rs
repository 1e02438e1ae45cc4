//! A batch that is in the log, but is not the next one of the current epoch, changes nothing in a real broker.

use ferrymq_core::Destination;
use ferrymq_proto::record::record::Kind;
use ferrymq_proto::record::{CreateQueue, Record, Records};
use ferrymq_store::{Entry, Mode, Payload, Store, StoreConfig};
use ferrymq_tests::Cluster;
use prost::Message as _;

use crate::client::{assert_holds, send};
use crate::{count, run_json};

const STRAYS: [&str; 3] = ["of an earlier epoch", "after a gap", "repeated"];

fn creating(queue: &str, id: u64, epoch: u64, number: u64) -> Payload {
    let create =
        CreateQueue { queue: id, destination: Some(Destination::queue(queue).into()), subscription: None };
    let records =
        Records { records: vec![Record { kind: Some(Kind::CreateQueue(create)) }], continues: false };
    Payload::Batch(ferrymq_log::Batch {
        epoch: ferrymq_log::Epoch(epoch),
        number: ferrymq_log::BatchNumber(number),
        records: records.encode_to_vec().into(),
        bodies: Vec::new(),
    })
}

#[test]
fn a_stray_batch_in_the_log_is_passed_over_by_a_start_and_by_salvage() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    send(node, "orders", 0..3);
    node.terminate();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::open(StoreConfig::new(&node.data_dir, "test", Mode::Standalone)).await.unwrap();
        let epoch = store.indexes().end;
        let payloads = [
            Payload::BeginEpoch,
            creating(STRAYS[0], 1, 1, 1),
            creating(STRAYS[1], 2, epoch, 2),
            creating("in turn", 3, epoch, 1),
            creating(STRAYS[2], 4, epoch, 1),
        ];
        let entries =
            (epoch..).zip(payloads).map(|(index, payload)| Entry { index, tag: Default::default(), payload });
        store.append(entries.collect(), drop).unwrap();
        store.close().await.unwrap();
    });

    let offline = run_json(0, &[&"store", &"inspect", &"--data-dir", &node.data_dir]);
    cluster.start_all();
    for report in [offline, node.get("/api/v1/storage").1] {
        assert_eq!(STRAYS.map(|queue| count(&report, queue)), [None; 3], "{report}");
        assert_eq!(count(&report, "in turn"), Some(0), "{report}");
    }
    assert_holds(&cluster, "orders", 0..3);
}
