//! Keeps the broker's confirms in step with the client's publishes.
//!
//! Both sides number a channel's publishes from 1. The broker never sees a publish that we answer
//! ourselves, so from then on its numbers are lower than the client's.

use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Confirms {
    client_count: u64,
    broker_count: u64,
    /// Oldest first.
    unconfirmed: VecDeque<Publish>,
    /// Up to this number of the client's, each publish gets a confirm of its own.
    isolated_until: u64,
}

#[derive(Clone, Copy)]
struct Publish {
    client_number: u64,
    broker_number: u64,
}

/// A `basic.ack` or `basic.nack` from the broker.
#[derive(Clone, Copy)]
pub(super) struct Confirm {
    pub number: u64,
    /// It also covers all earlier publishes.
    pub is_cumulative: bool,
}

/// One of the publishes that a confirm covers.
pub(super) struct ConfirmedPublish {
    pub client_number: u64,
    pub is_last: bool,
    /// The client needs a frame for this publish alone, in place of the broker's.
    pub needs_own_frame: bool,
}

impl Confirms {
    /// Returns the client's number for the publish.
    #[inline]
    pub fn add(&mut self) -> u64 {
        self.client_count += 1;
        self.broker_count += 1;
        self.unconfirmed.push_back(Publish {
            client_number: self.client_count,
            broker_number: self.broker_count,
        });
        self.client_count
    }

    /// The newest publish does not go to the broker after all.
    pub fn withdraw(&mut self, client_number: u64) {
        if self.unconfirmed.pop_back_if(|publish| publish.client_number == client_number).is_some()
        {
            self.broker_count -= 1;
        }
    }

    pub fn isolate(&mut self, client_number: u64) {
        self.isolated_until = client_number;
    }

    pub fn is_renumbered(&self) -> bool {
        self.client_count != self.broker_count
    }

    /// The client's number for the oldest publish that this confirm covers.
    #[inline]
    pub fn first_covered(&self, confirm: Confirm) -> Option<u64> {
        Some(self.unconfirmed[self.index_covered(confirm)?].client_number)
    }

    /// Removes the oldest publish that this confirm covers.
    #[inline]
    pub fn take_covered(&mut self, confirm: Confirm) -> Option<ConfirmedPublish> {
        let Publish { client_number, .. } =
            self.unconfirmed.remove(self.index_covered(confirm)?)?;
        let is_isolated = confirm.is_cumulative && client_number <= self.isolated_until;
        Some(ConfirmedPublish {
            client_number,
            is_last: self.index_covered(confirm).is_none(),
            needs_own_frame: is_isolated || self.is_renumbered(),
        })
    }

    #[inline]
    fn index_covered(&self, confirm: Confirm) -> Option<usize> {
        let oldest = self.unconfirmed.front()?.broker_number;
        if oldest == confirm.number
            || (confirm.is_cumulative && (oldest < confirm.number || confirm.number == 0))
        {
            return Some(0);
        }
        self.unconfirmed.binary_search_by_key(&confirm.number, |publish| publish.broker_number).ok()
    }
}

impl Confirm {
    /// It covers every publish, as the end of the channel does.
    pub const ALL: Self = Self { number: 0, is_cumulative: true };

    /// Also reads the arguments of a consumer's acknowledgement.
    #[inline]
    pub fn parse(arguments: &[u8]) -> Option<Self> {
        let (number, flags) = arguments.split_first_chunk()?;
        Some(Self { number: u64::from_be_bytes(*number), is_cumulative: flags.first()? & 1 == 1 })
    }
}
