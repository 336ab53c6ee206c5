//! What must hold of each parser, whatever its input. `fuzz/run` looks for an input where it does not.

mod databases;
mod files;
mod findings;
mod http1;
mod http2;
mod second_opinion;

/// Panics if something does not hold. Says whether the input got past the parser.
pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Target); 13] = [
    ("http1", http1::check),
    ("http2", http2::check),
    ("redis", databases::redis),
    ("postgres", databases::postgres),
    ("mysql", databases::mysql),
    ("amqp", databases::amqp),
    ("kafka", databases::kafka),
    ("mongodb", databases::mongodb),
    ("findings", findings::check),
    ("policy", files::policy),
    ("scenario", files::scenario),
    ("recording", files::recording),
    ("data", files::data),
];
