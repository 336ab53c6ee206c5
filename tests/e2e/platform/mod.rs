//! The platform, its agents and its clients, each in a process of its own.

mod access;
mod books;
mod crashes;
mod embedded;
mod link;
mod production;
mod queues;
mod records;
mod schedules;
mod support;
mod viewers;
