//! Kafka's Produce and Fetch for one partition, written and read by `kafka-protocol`.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

use crate::simulation::peer::{End, Peer};

/// It is flexible for both requests.
const VERSION: i16 = 12;

pub fn produce(id: usize, records: &[u8]) -> Vec<u8> {
    let partition = produce_request::PartitionProduceData::default()
        .with_records(Some(Bytes::copy_from_slice(records)));
    let topic = produce_request::TopicProduceData::default()
        .with_name(topic())
        .with_partition_data(vec![partition]);
    request(id, &ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]))
}

pub fn produced(id: usize) -> Vec<u8> {
    let topic = produce_response::TopicProduceResponse::default()
        .with_name(topic())
        .with_partition_responses(vec![Default::default()]);
    response(id, &ProduceResponse::default().with_responses(vec![topic]))
}

pub fn fetch(id: usize) -> Vec<u8> {
    let topic = fetch_request::FetchTopic::default()
        .with_topic(topic())
        .with_partitions(vec![Default::default()]);
    request(id, &FetchRequest::default().with_topics(vec![topic]))
}

pub fn fetched(id: usize, records: &[u8]) -> Vec<u8> {
    let partition = fetch_response::PartitionData::default()
        .with_records(Some(Bytes::copy_from_slice(records)));
    let topic = fetch_response::FetchableTopicResponse::default()
        .with_topic(topic())
        .with_partitions(vec![partition]);
    response(id, &FetchResponse::default().with_responses(vec![topic]))
}

/// Returns the correlation id, and the records of a Produce.
pub async fn read_request(peer: &mut Peer) -> Result<(usize, Vec<u8>), End> {
    let mut bytes = read_message(peer).await?;
    let header = RequestHeader::decode(&mut bytes, 2).unwrap();
    let records = (header.request_api_key == ProduceRequest::KEY).then(|| {
        let request = ProduceRequest::decode(&mut bytes, VERSION).unwrap();
        request.topic_data[0].partition_data[0].records.clone().unwrap()
    });
    Ok((header.correlation_id as usize, records.unwrap_or_default().into()))
}

/// Returns the records of a Fetch, or `None` for an injected error.
pub async fn read_response(
    peer: &mut Peer,
    id: usize,
    is_produce: bool,
) -> Result<Option<Vec<u8>>, End> {
    let mut bytes = read_message(peer).await?;
    assert_eq!(ResponseHeader::decode(&mut bytes, 1).unwrap().correlation_id, id as i32);
    let (error, records) = if is_produce {
        let response = ProduceResponse::decode(&mut bytes, VERSION).unwrap();
        (response.responses[0].partition_responses[0].error_code, None)
    } else {
        let partition = FetchResponse::decode(&mut bytes, VERSION)
            .unwrap()
            .responses
            .remove(0)
            .partitions
            .remove(0);
        (partition.error_code, partition.records)
    };
    Ok((error == 0).then(|| records.unwrap_or_default().into()))
}

fn topic() -> TopicName {
    StrBytes::from_static_str("orders").into()
}

fn request<R: Request>(id: usize, body: &R) -> Vec<u8> {
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(VERSION);
    message(&header.with_correlation_id(id as i32), 2, body)
}

fn response(id: usize, body: &impl Encodable) -> Vec<u8> {
    message(&ResponseHeader::default().with_correlation_id(id as i32), 1, body)
}

fn message(header: &impl Encodable, header_version: i16, body: &impl Encodable) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    header.encode(&mut bytes, header_version).unwrap();
    body.encode(&mut bytes, VERSION).unwrap();
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

async fn read_message(peer: &mut Peer) -> Result<Bytes, End> {
    let size = u32::from_be_bytes(peer.read_exact(4).await?.try_into().unwrap());
    Ok(peer.read_exact(size as usize).await?.into())
}
