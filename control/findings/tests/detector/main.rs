//! The detector on made-up traffic, as a shard would have copied it.

mod answers;
mod hostile;
mod rules;
mod simulation;
mod traffic;
