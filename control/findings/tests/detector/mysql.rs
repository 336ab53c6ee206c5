//! Tests the verdict on a MySQL transaction whose commit loses its response, and which is run again.

use brownout_findings::LoadTarget;
use brownout_policy::findings::{Attempt, Connection, ItemTag, Protocol};

use crate::traffic::Verdict::{self, *};
use crate::traffic::{attempt, detect, items, lose_response};

/// A statement, with the row count and the inserted id of each of its two attempts.
type Step = (&'static str, [(i64, i64); 2]);

const IN_TRANSACTION: i64 = 1;

fn command(text: &str, (rows, id): (i64, i64), connection: u64, at: u64) -> Attempt {
    let status = if text == "COMMIT" { 0 } else { IN_TRANSACTION };
    let request = items(&[(ItemTag::Text, text.as_bytes()), (ItemTag::Flags, &[0; 8])]);
    let response = items(&[
        (ItemTag::RowCount, &rows.to_le_bytes()),
        (ItemTag::Position, &id.to_le_bytes()),
        (ItemTag::Flags, &status.to_le_bytes()),
    ]);
    let connection = Connection { id: connection, ..Connection::default() };
    attempt(Protocol::Mysql(connection), request, response, at)
}

fn verdict(steps: &[Step]) -> Verdict {
    let mut attempts = Vec::new();
    for number in 0..2 {
        let (connection, start) = (number as u64, 20 * number as u64);
        for (at, (text, results)) in (start..).zip(steps) {
            attempts.push(command(text, results[number], connection, at));
        }
        let commit = command("COMMIT", (0, 0), connection, start + 10);
        attempts.push(if number == 0 { lose_response(commit) } else { commit });
    }
    Verdict::of(detect(attempts, LoadTarget::None, &[], 0))
}

#[test]
fn an_upsert_that_makes_new_rows_both_times_is_a_double_write() {
    let upsert =
        "INSERT INTO orders (reference) VALUES ('ord-17') ON DUPLICATE KEY UPDATE paid = 1";
    let replace = "REPLACE INTO orders (reference) VALUES ('ord-17'), ('ord-18')";
    for (step, expected) in [
        ((upsert, [(1, 4), (1, 5)]), Fail),
        ((upsert, [(1, 4), (2, 4)]), Pass),
        // A client can ask for the rows that were found, and not those that were changed.
        ((upsert, [(1, 4), (1, 0)]), Pass),
        ((replace, [(2, 4), (2, 6)]), Fail),
        ((replace, [(2, 4), (4, 6)]), Pass),
        ((replace, [(4, 4), (4, 6)]), Pass),
    ] {
        assert_eq!(verdict(&[step]), expected, "{step:?}");
    }
}

#[test]
fn only_the_deletion_of_its_own_rows_excuses_an_insert() {
    let insert = ("INSERT INTO lines VALUES ('ord-17', 2)", [(1, 0); 2]);
    for (delete, rows, expected) in [
        ("DELETE FROM lines WHERE reference = 'ord-17'", 1, Pass),
        ("DELETE FROM lines", 1, Pass),
        ("DELETE FROM lines WHERE state = 'old'", 1, Undetermined),
        ("DELETE FROM lines ORDER BY id LIMIT 2", 1, Undetermined),
        ("DELETE FROM lines WHERE state = 'old'", 0, Fail),
    ] {
        assert_eq!(verdict(&[(delete, [(rows, 0); 2]), insert]), expected, "{delete}");
    }
}

#[test]
fn an_insert_may_replace_a_row_that_an_earlier_transaction_deleted() {
    let delete = ("DELETE FROM lines WHERE reference = 'ord-17'", [(0, 0), (1, 0)]);
    let commit = ("COMMIT", [(0, 0); 2]);
    let verdict_on = |insert| verdict(&[delete, commit, (insert, [(1, 0); 2])]);
    assert_eq!(verdict_on("INSERT INTO lines VALUES ('ord-17')"), Pass);
    assert_ne!(verdict_on("INSERT INTO lines VALUES ('ord-18')"), Pass);
}

#[test]
fn rows_in_a_temporary_table_are_no_work() {
    let create = ("CREATE TEMPORARY TABLE IF NOT EXISTS `batch` (reference text)", [(0, 0); 2]);
    let fill = ("INSERT INTO batch VALUES ('ord-17')", [(1, 0); 2]);
    let set = ("UPDATE orders JOIN batch USING (reference) SET paid = 1", [(1, 0); 2]);
    let copy = ("INSERT INTO orders SELECT * FROM batch", [(1, 0); 2]);
    assert_eq!([set, copy].map(|last| verdict(&[create, fill, last])), [Pass, Fail]);
}
