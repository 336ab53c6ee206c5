//! MongoDB's errors, against a scripted server.

use bson::{RawDocumentBuf, rawdoc};

use super::*;
use crate::simulation::wire::mongodb::*;

fn labels(client: &mut Connection) -> Vec<String> {
    let (_, error): (_, RawDocumentBuf) = run(read_message(&mut client.0)).unwrap();
    assert_eq!(error.get_str("codeName").unwrap(), "NotWritablePrimary");
    let labels = error.get_array("errorLabels").into_iter().flatten();
    labels.map(|label| label.unwrap().as_str().unwrap().into()).collect()
}

#[test]
fn an_error_has_the_labels_that_a_server_would_add() {
    let bed = TestBed::new("mongodb", "");
    bed.fault("kind = 'error'");
    let (mut client, mut server) = (bed.connect(), bed.accept());
    client.send(request(1, &rawdoc! { "insert": "orders" }));
    assert_eq!(labels(&mut client), [""; 0]);
    client.send(request(2, &rawdoc! { "insert": "orders", "lsid": { "id": 1 }, "txnNumber": 1 }));
    assert_eq!(labels(&mut client), ["RetryableWriteError"]);

    client.send(request(
        3,
        &rawdoc! { "update": "orders", "lsid": { "id": 1 }, "txnNumber": 2, "autocommit": false },
    ));
    let abort = rawdoc! { "abortTransaction": 1, "$db": "admin", "lsid": { "id": 1 }, "txnNumber": 2, "autocommit": false };
    server.expect(request(3, &abort)).send(reply(3, &ok()));
    assert_eq!(labels(&mut client), ["TransientTransactionError"]);
}

#[test]
fn a_transaction_that_was_committed_is_never_reported_as_aborted() {
    let bed = TestBed::new("mongodb", "");
    bed.fault("kind = 'error'\ncode = 'WriteConflict'");
    let (mut client, mut server) = (bed.connect(), bed.accept());
    client
        .send(request(1, &rawdoc! { "commitTransaction": 1, "txnNumber": 2, "autocommit": false }));
    let abort =
        rawdoc! { "abortTransaction": 1, "$db": "admin", "txnNumber": 2, "autocommit": false };
    server.expect(request(1, &abort)).send(reply(1, &rawdoc! { "ok": 0.0, "code": 256 }));
    client.expect(reply(1, &ok()));
}

#[test]
fn a_write_error_is_a_failure_although_its_reply_says_ok() {
    for seed in 0..30 {
        let bed = TestBed::with("mongodb", "", seed, SPLIT_ANYWHERE);
        let (mut client, mut server) = (bed.connect(), bed.accept());
        let insert = request(1, &rawdoc! { "insert": "orders" });
        let refused =
            rawdoc! { "n": 0, "writeErrors": [{ "index": 0, "code": 11_000 }], "ok": 1.0 };
        client.call(&mut server, &insert, &reply(1, &refused)).call(
            &mut server,
            &insert,
            &reply(1, &ok()),
        );
        let counts = bed.report().client.counts;
        assert_eq!((counts.requests, counts.failures), (2, 1), "seed {seed}");
    }
}
