//! The Kafka requests that we look into. Any other is named and timed, and passes unread.

use super::layout::{
    BYTES, Field, INT8, INT16, INT32, INT64, INTEGERS, Layout, Meaning, TEXT, Version, array,
};

pub(super) const PRODUCE: i16 = 0;
pub(super) const FETCH: i16 = 1;
pub(super) const OFFSET_COMMIT: i16 = 8;
pub(super) const JOIN_GROUP: i16 = 11;
pub(super) const SYNC_GROUP: i16 = 14;
pub(super) const SASL_HANDSHAKE: i16 = 17;
pub(super) const API_VERSIONS: i16 = 18;
pub(super) const END_TRANSACTION: i16 = 26;
pub(super) const TRANSACTION_OFFSET_COMMIT: i16 = 28;
pub(super) const SASL_AUTHENTICATE: i16 = 36;
pub(super) const SHARE_FETCH: i16 = 78;

const NOT_LEADER_OR_FOLLOWER: i16 = 6;
const NOT_COORDINATOR: i16 = 16;

pub(super) struct Api {
    pub key: i16,
    /// Clients are offered no later version. Those of Produce, Fetch and the two offset commits
    /// give a topic's id in place of its name.
    pub last_version: i16,
    first_flexible_version: i16,
    pub request: Layout,
    pub response: Layout,
    /// What a broker answers once the partition or the group has moved. It is `None` if `response`
    /// is only the start of the message, so that no error can be made from it.
    pub usual_error: Option<i16>,
    /// The response has addresses or versions to rewrite, and is read whole as far as `response` goes.
    pub is_rewritten: bool,
}

const THROTTLE: Field = INT32.means(Meaning::Zero);
const ERROR: Field = INT16.means(Meaning::Error);
const TOPIC: Field = TEXT.means(Meaning::Topic);
const PARTITION: Field = INT32.means(Meaning::Partition);
const OFFSET: Field = INT64.means(Meaning::Offset);
const RECORDS: Field = BYTES.means(Meaning::Records);
const TRANSACTIONAL_ID: Field = TEXT.means(Meaning::TransactionalId);
const GROUP: Field = TEXT.means(Meaning::Group);
const HOST: Field = TEXT.means(Meaning::Host);
const PORT: Field = INT32.means(Meaning::Port);

/// An array of topics, each with its name and an array of partitions that have these fields.
macro_rules! topics {
    ($($field:expr),* $(,)?) => {
        array(&[TOPIC, array(&[PARTITION, $($field),*]).means(Meaning::Partitions)]).means(Meaning::Topics)
    };
}

/// The first tagged field of a Produce response, when a leader has changed: ids, addresses and racks.
pub(super) const NODE_ENDPOINTS: Layout = &[array(&[INT32, HOST, PORT, TEXT])];

#[rustfmt::skip]
pub(super) const APIS: [Api; 19] = [
    Api {
        // The timeout follows the acks.
        request: &[TRANSACTIONAL_ID.since(3), INT16.means(Meaning::Acks), INT32, topics![RECORDS]],
        // After the offset come the append time, the log's start, the errors of single records and a message.
        response: &[
            topics![ERROR, OFFSET, INT64.since(2), INT64.since(5), array(&[INT32, TEXT]).since(8), TEXT.since(8)],
            THROTTLE.since(1),
        ],
        usual_error: Some(NOT_LEADER_OR_FOLLOWER),
        ..Api::new(PRODUCE, 9, 12)
    },
    Api {
        // The replica, the wait, the least and the most bytes, the isolation, and the session with its epoch.
        // A partition has the leader's epoch, the offset, the last epoch, the log's start and the most bytes.
        request: &[
            INT32, INT32.means(Meaning::MaxWait), INT32, INT32.since(3), INT8.since(4), INT32.since(7), INT32.since(7),
            topics![INT32.since(9), OFFSET, INT32.since(12), INT64.since(5), INT32],
        ],
        // Session 0 makes the client start a new one. A partition has the high watermark, the last stable
        // offset, the log's start, the aborted transactions and the preferred replica.
        response: &[
            THROTTLE.since(1), INT16.means(Meaning::OverallError).since(7), INT32.means(Meaning::Zero).since(7),
            topics![ERROR, INT64, INT64.since(4), INT64.since(5), array(&[INT64, INT64]).since(4), INT32.since(11), RECORDS],
        ],
        usual_error: Some(NOT_LEADER_OR_FOLLOWER),
        ..Api::new(FETCH, 12, 12)
    },
    // ListOffsets
    Api {
        request: &[INT32, INT8.since(2), topics![INT32.since(4), INT64, INT32.only(0..=0)]],
        response: &[
            THROTTLE.since(2),
            topics![ERROR, array(&[INT64]).only(0..=0), INT64.since(1), INT64.since(1), INT32.since(4)],
        ],
        usual_error: Some(NOT_LEADER_OR_FOLLOWER),
        ..Api::new(2, 6, 11)
    },
    // Metadata
    Api {
        response: &[THROTTLE.since(3), array(&[INT32, HOST, PORT, TEXT.since(1)])],
        is_rewritten: true,
        ..Api::new(3, 9, 13)
    },
    Api {
        // The group, its generation, the member, its instance and the retention time.
        request: &[
            GROUP, INT32.since(1), TEXT.since(1), TEXT.since(7), INT64.only(2..=4),
            topics![OFFSET, INT32.since(6), INT64.only(1..=1), TEXT],
        ],
        response: &[THROTTLE.since(3), topics![ERROR]],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(OFFSET_COMMIT, 8, 9)
    },
    // OffsetFetch, which asks for several groups from version 8.
    Api {
        response: &[
            THROTTLE.since(3), topics![INT64, INT32.since(5), TEXT, ERROR].only(0..=7), ERROR.only(2..=7),
            array(&[TEXT, topics![INT64, INT32, TEXT, ERROR], ERROR]).since(8),
        ],
        ..Api::new(9, 6, 9)
    },
    // FindCoordinator, which asks for several keys from version 4.
    Api {
        response: &[
            THROTTLE.since(1), ERROR.only(0..=3), TEXT.only(1..=3), INT32.only(0..=3), HOST.only(0..=3), PORT.only(0..=3),
            array(&[TEXT, INT32, HOST, PORT, ERROR, TEXT]).since(4),
        ],
        is_rewritten: true,
        ..Api::new(10, 3, 6)
    },
    Api {
        // The generation, the protocol's type and name, the leader, a flag, the member and the members.
        response: &[
            THROTTLE.since(2), ERROR, INT32, TEXT.since(7), TEXT, TEXT, INT8.means(Meaning::Zero).since(9), TEXT,
            array(&[TEXT, TEXT.since(5), BYTES]),
        ],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(JOIN_GROUP, 6, 9)
    },
    // Heartbeat
    Api { response: &[THROTTLE.since(1), ERROR], usual_error: Some(NOT_COORDINATOR), ..Api::new(12, 4, 4) },
    // LeaveGroup
    Api {
        response: &[THROTTLE.since(1), ERROR, array(&[TEXT, TEXT, ERROR]).since(3)],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(13, 4, 5)
    },
    Api {
        response: &[THROTTLE.since(1), ERROR, TEXT.since(5), TEXT.since(5), BYTES],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(SYNC_GROUP, 4, 5)
    },
    Api {
        response: &[
            ERROR,
            array(&[INT16.means(Meaning::ApiKey), INT16.means(Meaning::MinVersion), INT16.means(Meaning::MaxVersion)]),
        ],
        is_rewritten: true,
        ..Api::new(API_VERSIONS, 3, i16::MAX)
    },
    // InitProducerId
    Api { response: &[THROTTLE, ERROR, INT64, INT16], usual_error: Some(NOT_COORDINATOR), ..Api::new(22, 2, 5) },
    // AddPartitionsToTxn. Only brokers use the later versions.
    Api {
        request: &[TEXT, INT64, INT16, array(&[TOPIC, INTEGERS.means(Meaning::Partitions)])],
        response: &[THROTTLE, topics![ERROR]],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(24, 3, 3)
    },
    // AddOffsetsToTxn
    Api { response: &[THROTTLE, ERROR], usual_error: Some(NOT_COORDINATOR), ..Api::new(25, 3, 4) },
    Api {
        request: &[TRANSACTIONAL_ID, INT64, INT16, INT8.means(Meaning::Commits)],
        response: &[THROTTLE, ERROR, INT64.since(5), INT16.since(5)],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(END_TRANSACTION, 3, 5)
    },
    Api {
        // The group, the producer and its epoch, the generation, the member and its instance.
        request: &[
            TRANSACTIONAL_ID, GROUP, INT64, INT16, INT32.since(3), TEXT.since(3), TEXT.since(3),
            topics![OFFSET, INT32.since(2), TEXT],
        ],
        response: &[THROTTLE, topics![ERROR]],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(TRANSACTION_OFFSET_COMMIT, 3, 5)
    },
    // DescribeCluster
    Api {
        response: &[
            THROTTLE, ERROR, TEXT, INT8.since(1), TEXT, INT32, array(&[INT32, HOST, PORT, TEXT, INT8.since(2)]),
        ],
        is_rewritten: true,
        ..Api::new(60, 0, 2)
    },
    // ConsumerGroupHeartbeat. The last byte says that there is no assignment.
    Api {
        response: &[THROTTLE, ERROR, TEXT, TEXT, INT32.means(Meaning::Zero), INT32.means(Meaning::Zero), INT8],
        usual_error: Some(NOT_COORDINATOR),
        ..Api::new(68, 0, 1)
    },
];

impl Api {
    #[inline]
    pub fn find(key: i16) -> Option<&'static Self> {
        APIS.iter().find(|api| api.key == key)
    }

    #[inline]
    pub fn version(&self, number: i16) -> Version {
        Version { number, is_flexible: number >= self.first_flexible_version }
    }

    /// Whether a response's header ends with tagged fields. A client has to read an ApiVersions
    /// response before it knows the broker's versions, so that header never changes.
    #[inline]
    pub fn has_tagged_response_header(&self, version: Version) -> bool {
        version.is_flexible && self.key != API_VERSIONS
    }

    const fn new(key: i16, first_flexible_version: i16, last_version: i16) -> Self {
        Self {
            key,
            last_version,
            first_flexible_version,
            request: &[],
            response: &[],
            usual_error: None,
            is_rewritten: false,
        }
    }
}
