//! Writes Kafka's values, and the response that fails a request.

use super::apis::Api;
use super::layout::{Kind, Layout, Meaning, Version};

/// A topic that a request names, with its partitions.
#[derive(Default)]
pub(super) struct Topic {
    pub name: Box<[u8]>,
    pub partitions: Vec<i32>,
}

/// Writes one error response from its layout.
struct ErrorWriter<'a> {
    output: Vec<u8>,
    version: Version,
    code: i16,
    topics: &'a [Topic],
}

/// A whole response that gives this error for each of the partitions or, if it has none, for the request.
pub(super) fn error_response(
    api: &Api,
    version: Version,
    correlation_id: i32,
    code: i16,
    topics: &[Topic],
) -> Vec<u8> {
    let mut writer =
        ErrorWriter { output: correlation_id.to_be_bytes().into(), version, code, topics };
    writer.end_structure();
    writer.write_structure(api.response, &Topic::default(), 0);
    with_size(&writer.output, 0)
}

/// Puts the size before the start of a message, of which `later_bytes` more are to come.
pub(super) fn with_size(start: &[u8], later_bytes: usize) -> Vec<u8> {
    [&((start.len() + later_bytes) as u32).to_be_bytes(), start].concat()
}

pub(super) fn put_varint(output: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

pub(super) fn put_text(output: &mut Vec<u8>, text: &[u8], version: Version) {
    if version.is_flexible {
        put_varint(output, text.len() + 1);
    } else {
        output.extend((text.len() as u16).to_be_bytes());
    }
    output.extend(text);
}

impl ErrorWriter<'_> {
    fn write_structure(&mut self, layout: Layout, topic: &Topic, partition: i32) {
        let version = self.version;
        for field in layout.iter().filter(|field| field.is_in(version.number)) {
            match (field.kind, field.meaning) {
                (Kind::Integer(width), meaning) => {
                    let number: i64 = match meaning {
                        Meaning::Error => self.code.into(),
                        Meaning::Partition => partition.into(),
                        Meaning::Zero | Meaning::OverallError => 0,
                        _ => -1,
                    };
                    self.output.extend(&number.to_be_bytes()[8 - width..]);
                }
                (Kind::Text, Meaning::Topic) => put_text(&mut self.output, &topic.name, version),
                (Kind::Text, _) => put_text(&mut self.output, &[], version),
                (Kind::Array(fields), Meaning::Topics) => {
                    self.write_length(self.topics.len());
                    for topic in self.topics {
                        self.write_structure(fields, topic, 0);
                    }
                }
                (Kind::Array(fields), Meaning::Partitions) => {
                    self.write_length(topic.partitions.len());
                    for partition in &topic.partitions {
                        self.write_structure(fields, topic, *partition);
                    }
                }
                (Kind::Array(_) | Kind::Bytes | Kind::Integers, _) => self.write_length(0),
            }
        }
        self.end_structure();
    }

    fn write_length(&mut self, length: usize) {
        if self.version.is_flexible {
            put_varint(&mut self.output, length + 1);
        } else {
            self.output.extend((length as u32).to_be_bytes());
        }
    }

    fn end_structure(&mut self) {
        if self.version.is_flexible {
            // It has no tagged fields.
            self.output.push(0);
        }
    }
}
