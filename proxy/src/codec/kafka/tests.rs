//! Holds our layouts against those of `kafka-protocol`, which is generated from Kafka's own definitions.

use brownout_policy::wire::kafka::{api_name, error_name};
use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, *};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::apis::{APIS, Api};
use super::encode::with_size;
use super::*;

const CORRELATION_ID: i32 = 77;

fn text(text: &'static str) -> StrBytes {
    StrBytes::from_static_str(text)
}

fn orders() -> TopicName {
    text("orders").into()
}

fn versions<R: Request>() -> std::ops::RangeInclusive<i16> {
    R::VERSIONS.min..=R::VERSIONS.max.min(Api::find(R::KEY).unwrap().last_version)
}

/// Returns the codec once it has read the request.
fn send<R: Request>(request: &R, version: i16) -> (Kafka, ExpectedResponse) {
    let header = messages::RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID);
    let mut bytes = BytesMut::new();
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    let (mut codec, message) = (Kafka::default(), with_size(&bytes, 0));
    codec.set_node_addresses(NodeAddresses::example());
    let RequestFrame::Command { length, is_last: true, expected, .. } =
        codec.decode_request(&message, true)
    else {
        panic!("version {version} of request {} is not read", R::KEY);
    };
    assert_eq!(length, message.len());
    (codec, expected)
}

fn parse<R: Request>(message: Vec<u8>, version: i16) -> R::Response {
    let mut bytes = Bytes::from(message);
    assert_eq!(bytes.get_u32() as usize, bytes.len());
    let header = ResponseHeader::decode(&mut bytes, R::Response::header_version(version)).unwrap();
    let response = R::Response::decode(&mut bytes, version).unwrap();
    assert_eq!((header.correlation_id, bytes.len()), (CORRELATION_ID, 0), "{} {version}", R::KEY);
    response
}

/// Fails the request in every version. `errors` returns each partition's number and error.
fn assert_fails<R: Request>(
    request: R,
    expected_errors: &[(i32, i16)],
    errors: fn(R::Response) -> Vec<(i32, i16)>,
) {
    for version in versions::<R>() {
        let (codec, expected) = send(&request, version);
        let error = codec.fail_with(&expected, expected.api.unwrap().usual_error).error;
        assert_eq!(errors(parse::<R>(error, version)), expected_errors, "{} {version}", R::KEY);
    }
}

/// The response as the client gets it.
fn relay<R: Request + Default>(response: &R::Response, version: i16) -> R::Response {
    let (mut codec, mut expected) = send(&R::default(), version);
    let mut bytes = BytesMut::new();
    let header = ResponseHeader::default().with_correlation_id(CORRELATION_ID);
    header.encode(&mut bytes, R::Response::header_version(version)).unwrap();
    response.encode(&mut bytes, version).unwrap();
    let (message, mut relayed) = (with_size(&bytes, 0), Vec::new());
    let mut rest = &message[..];
    while !rest.is_empty() {
        let ResponseFrame::Part { length, is_last, .. } =
            codec.decode_response(rest, Some(&mut expected))
        else {
            panic!("version {version} of response {} is not read", R::KEY);
        };
        let frame = rest.split_off(..length).unwrap();
        relayed.extend(codec.take_rewritten().unwrap_or(frame.into()));
        assert_eq!(is_last, rest.is_empty());
    }
    parse::<R>(relayed, version)
}

/// The errors of the first topic's partitions.
macro_rules! partition_errors {
    ($topics:ident, $partitions:ident, $index:ident, $error:ident) => {
        |response| response.$topics[0].$partitions.iter().map(|it| (it.$index, it.$error)).collect()
    };
}

#[test]
fn an_error_names_each_partition_of_its_request_in_every_version() {
    let (moved, elsewhere) = (&[(2, 6), (5, 6)], &[(2, 16), (5, 16)]);
    let indexes = || [2, 5].into_iter();

    let records = Some(Bytes::from_static(b"records"));
    let partitions = indexes().map(|index| {
        produce_request::PartitionProduceData::default()
            .with_index(index)
            .with_records(records.clone())
    });
    let topic = produce_request::TopicProduceData::default()
        .with_name(orders())
        .with_partition_data(partitions.collect());
    let produce = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
    assert_fails(
        produce,
        moved,
        partition_errors!(responses, partition_responses, index, error_code),
    );

    let partitions =
        indexes().map(|index| fetch_request::FetchPartition::default().with_partition(index));
    let topic = fetch_request::FetchTopic::default()
        .with_topic(orders())
        .with_partitions(partitions.collect());
    let fetch = FetchRequest::default().with_topics(vec![topic]);
    assert_fails(
        fetch,
        moved,
        partition_errors!(responses, partitions, partition_index, error_code),
    );

    let partitions = indexes().map(|index| {
        list_offsets_request::ListOffsetsPartition::default().with_partition_index(index)
    });
    let topic = list_offsets_request::ListOffsetsTopic::default()
        .with_name(orders())
        .with_partitions(partitions.collect());
    let list = ListOffsetsRequest::default().with_topics(vec![topic]);
    assert_fails(list, moved, partition_errors!(topics, partitions, partition_index, error_code));

    let partitions = indexes().map(|index| {
        offset_commit_request::OffsetCommitRequestPartition::default().with_partition_index(index)
    });
    let topic = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(orders())
        .with_partitions(partitions.collect());
    let commit = OffsetCommitRequest::default().with_topics(vec![topic]);
    assert_fails(
        commit,
        elsewhere,
        partition_errors!(topics, partitions, partition_index, error_code),
    );

    let partitions = indexes().map(|index| {
        txn_offset_commit_request::TxnOffsetCommitRequestPartition::default()
            .with_partition_index(index)
    });
    let topic = txn_offset_commit_request::TxnOffsetCommitRequestTopic::default()
        .with_name(orders())
        .with_partitions(partitions.collect());
    let commit = TxnOffsetCommitRequest::default().with_topics(vec![topic]);
    assert_fails(
        commit,
        elsewhere,
        partition_errors!(topics, partitions, partition_index, error_code),
    );

    let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default()
        .with_name(orders())
        .with_partitions(indexes().collect());
    let add = AddPartitionsToTxnRequest::default().with_v3_and_below_topics(vec![topic]);
    assert_fails(
        add,
        elsewhere,
        partition_errors!(
            results_by_topic_v3_and_below,
            results_by_partition,
            partition_index,
            partition_error_code
        ),
    );
}

#[test]
fn a_coordinators_request_fails_as_a_whole_in_every_version() {
    macro_rules! assert_all_fail {
        ($($request:ty),*) => {
            $(assert_fails(<$request>::default(), &[(0, 16)], |response| vec![(0, response.error_code)]);)*
        };
    }
    assert_all_fail!(JoinGroupRequest, HeartbeatRequest, LeaveGroupRequest, SyncGroupRequest);
    assert_all_fail!(
        InitProducerIdRequest,
        AddOffsetsToTxnRequest,
        EndTxnRequest,
        ConsumerGroupHeartbeatRequest
    );
}

#[test]
fn every_address_of_a_broker_is_replaced_in_every_version() {
    for version in versions::<MetadataRequest>() {
        let metadata = |host, port| {
            let broker = metadata_response::MetadataResponseBroker::default()
                .with_host(text(host))
                .with_port(port);
            let topic =
                metadata_response::MetadataResponseTopic::default().with_name(Some(orders()));
            MetadataResponse::default().with_brokers(vec![broker; 2]).with_topics(vec![topic])
        };
        assert_eq!(
            relay::<MetadataRequest>(&metadata("a", 9092), version),
            metadata("proxy.test", 9093)
        );
    }
    for version in versions::<FindCoordinatorRequest>() {
        let found = |host, port| match version {
            ..4 => FindCoordinatorResponse::default().with_host(text(host)).with_port(port),
            _ => FindCoordinatorResponse::default().with_coordinators(vec![
                find_coordinator_response::Coordinator::default()
                    .with_host(text(host))
                    .with_port(port),
            ]),
        };
        assert_eq!(
            relay::<FindCoordinatorRequest>(&found("a", 9092), version),
            found("proxy.test", 9093)
        );
    }
    for version in versions::<DescribeClusterRequest>() {
        let cluster = |host, port| {
            let broker = describe_cluster_response::DescribeClusterBroker::default()
                .with_host(text(host))
                .with_port(port);
            DescribeClusterResponse::default().with_brokers(vec![broker; 2])
        };
        assert_eq!(
            relay::<DescribeClusterRequest>(&cluster("a", 9092), version),
            cluster("proxy.test", 9093)
        );
    }
    for version in 10..=*versions::<ProduceRequest>().end() {
        let moved = |host, port| {
            let partition =
                produce_response::PartitionProduceResponse::default().with_error_code(6);
            let topic = produce_response::TopicProduceResponse::default()
                .with_partition_responses(vec![partition]);
            let leader =
                produce_response::NodeEndpoint::default().with_host(text(host)).with_port(port);
            ProduceResponse::default().with_responses(vec![topic]).with_node_endpoints(vec![leader])
        };
        assert_eq!(relay::<ProduceRequest>(&moved("a", 9092), version), moved("proxy.test", 9093));
    }
}

#[test]
fn a_client_is_offered_no_version_that_we_cannot_read() {
    let offer = |last_versions: [i16; 3]| {
        let offers = [0, 1, 19].into_iter().zip(last_versions).map(|(key, last)| {
            api_versions_response::ApiVersion::default().with_api_key(key).with_max_version(last)
        });
        ApiVersionsResponse::default().with_api_keys(offers.collect())
    };
    for version in versions::<ApiVersionsRequest>() {
        assert_eq!(relay::<ApiVersionsRequest>(&offer([13, 11, 40]), version), offer([12, 11, 40]));
    }
}

#[test]
fn names_and_flexible_versions_are_kafkas_own() {
    for key in ApiKey::iter() {
        assert_eq!(api_name(key as i16).unwrap().to_lowercase(), format!("{key:?}").to_lowercase());
    }
    for error in (1..200).filter_map(ResponseError::try_from_code) {
        if let Some(name) = error_name(error.code()) {
            assert_eq!(name.replace('_', ""), format!("{error:?}").to_uppercase());
        }
    }
    for api in &APIS {
        let key = ApiKey::try_from(api.key).unwrap();
        for version in key.valid_versions().min..=key.valid_versions().max {
            assert_eq!(
                api.version(version).is_flexible,
                key.request_header_version(version) == 2,
                "{key:?}"
            );
        }
    }
}
