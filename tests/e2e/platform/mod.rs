//! The platform, its agents and its clients, each in a process of its own.

mod access;
mod backups;
mod clock;
mod crashes;
mod embedded;
mod fleets;
mod ledger;
mod link;
mod locks;
mod production;
mod queues;
mod records;
mod removing_people;
mod replicas;
mod schedules;
mod streams;
pub mod support;
mod teamwork;
