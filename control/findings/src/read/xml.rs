//! XML, with a field for each attribute and for each element's text.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::body::{MAX_DEPTH, add_text};
use crate::sketch::{Hint, Name, Sketcher};

/// Says whether the text is XML. If not, it adds nothing.
pub(super) fn add(sketcher: &mut Sketcher, root: Name, text: &str) -> bool {
    let Some(fields) = parse(root, text).filter(|fields| !fields.is_empty()) else { return false };
    for (name, text) in fields {
        add_text(sketcher, name, &text);
    }
    true
}

fn parse(root: Name, text: &str) -> Option<Vec<(Name, String)>> {
    let mut reader = Reader::from_str(text);
    let (mut open, mut fields) = (vec![(root, String::new())], Vec::new());
    loop {
        let (parent, content) = open.last_mut()?;
        match reader.read_event().ok()? {
            Event::Start(element) if parent.depth < MAX_DEPTH => {
                let name = read_element(*parent, &element, &mut fields);
                open.push((name, String::new()));
            }
            Event::Start(_) => return None,
            Event::Empty(element) => {
                let name = read_element(*parent, &element, &mut fields);
                fields.push((name, String::new()));
            }
            Event::End(_) => {
                let (name, content) = open.pop()?;
                if !content.trim().is_empty() {
                    fields.push((name, content.trim().into()));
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

fn read_element(parent: Name, element: &BytesStart<'_>, fields: &mut Vec<(Name, String)>) -> Name {
    let name = match element.local_name().as_ref() {
        // A SOAP header describes the message, and not the operation.
        "Header" if parent.depth == 1 => parent.child("Header").hinting(Hint::PerAttempt),
        local => parent.child(local),
    };
    for attribute in element.attributes().with_checks(false).flatten() {
        fields.push((name.child(attribute.key.local_name().as_ref()), attribute.value.into()));
    }
    name
}

/// The procedure that an XML-RPC or SOAP request names.
pub(super) fn procedure(text: &str) -> Option<String> {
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
