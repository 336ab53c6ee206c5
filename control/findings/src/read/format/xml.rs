//! Parses XML into one field for each attribute and for each element's text.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::fingerprint::{FieldPath, MAX_DEPTH, NameHint};

/// Returns `None` if the text is not XML, or is nested too deeply.
pub(super) fn fields(root: FieldPath, text: &str) -> Option<Vec<(FieldPath, String)>> {
    let mut reader = Reader::from_str(text);
    let (mut open, mut fields) = (vec![(root, String::new())], Vec::new());
    loop {
        let (parent, content) = open.last_mut()?;
        match reader.read_event().ok()? {
            Event::Start(element) if parent.depth < MAX_DEPTH => {
                let path = read_element(*parent, &element, &mut fields);
                open.push((path, String::new()));
            }
            Event::Start(_) => return None,
            Event::Empty(element) => {
                let path = read_element(*parent, &element, &mut fields);
                fields.push((path, String::new()));
            }
            Event::End(_) => {
                let (path, content) = open.pop()?;
                if !content.trim().is_empty() {
                    fields.push((path, content.trim().into()));
                }
            }
            Event::Text(text) => content.push_str(&text),
            Event::CData(text) => content.push_str(&text),
            Event::GeneralRef(entity) => {
                content.push_str(quick_xml::escape::resolve_xml_entity(&entity).unwrap_or(&entity));
            }
            Event::Eof => return Some(fields),
            _ => {}
        }
    }
}

fn read_element(
    parent: FieldPath,
    element: &BytesStart<'_>,
    fields: &mut Vec<(FieldPath, String)>,
) -> FieldPath {
    let path = match element.local_name().as_ref() {
        // A SOAP header describes the message, and not the operation.
        "Header" if parent.depth == 1 => parent.child("Header").with_hint(NameHint::PerAttempt),
        local => parent.child(local),
    };
    for attribute in element.attributes().with_checks(false).flatten() {
        fields.push((path.child(attribute.key.local_name().as_ref()), attribute.value.into()));
    }
    path
}

/// The procedure that an XML-RPC or SOAP request names.
pub(in crate::read) fn procedure(text: &str) -> Option<String> {
    let mut reader = Reader::from_str(text);
    let mut path: Vec<String> = Vec::new();
    loop {
        match (reader.read_event().ok()?, path.first().map(String::as_str), path.last()) {
            (Event::Start(element) | Event::Empty(element), Some("Envelope"), Some(last))
                if last == "Body" =>
            {
                return Some(element.local_name().as_ref().into());
            }
            (Event::Text(name), Some("methodCall"), Some(last)) if last == "methodName" => {
                return Some(name.trim().into());
            }
            (Event::Start(element), None | Some("Envelope" | "methodCall"), _) => {
                path.push(element.local_name().as_ref().into());
            }
            (Event::End(_), ..) => _ = path.pop(),
            (Event::Start(_) | Event::Eof, ..) => return None,
            _ => {}
        }
    }
}
