//! The platform, its agents and its clients, each in a process of its own.

mod access;
mod backups;
mod books;
mod crashes;
mod departures;
mod embedded;
mod fleets;
mod link;
mod production;
mod queues;
mod records;
mod replicas;
mod schedules;
pub mod support;
mod viewers;
