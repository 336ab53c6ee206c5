//! `packet_loss`: pieces of a TCP stream go missing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Share;
use crate::fault::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties, is_byte_stream,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;

/// This fault holds no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacketLoss {
    pub loss_rate: Share,
    /// This is added to the rate right after a loss.
    pub correlation: Share,
    pub direction: Direction,
}

impl PacketLoss {
    /// Draws whether the next piece is lost.
    pub fn loses(&self, has_just_lost: bool, random: &mut fastrand::Rng) -> bool {
        let extra_ppm = if has_just_lost { self.correlation.ppm() } else { 0 };
        random.u32(..Share::MILLION) < self.loss_rate.ppm() + extra_ppm
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawPacketLoss {
    /// The share of the pieces that are lost
    loss_rate: Share,
    /// Added to the rate right after a loss
    correlation: Option<Share>,
    /// Which way it acts
    #[serde(default)]
    direction: Direction,
}

impl KindDefinition for PacketLoss {
    type Raw = RawPacketLoss;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: is_byte_stream,
        ..KindProperties::new(
            "packet_loss",
            "pieces of the stream go missing",
            3,
            HitSelection::PerDirection,
        )
    };

    fn from_raw(raw: RawPacketLoss) -> Result<Self, KeyError> {
        let correlation = raw.correlation.unwrap_or(Share::NONE);
        Ok(Self { loss_rate: raw.loss_rate, correlation, direction: raw.direction })
    }

    fn to_raw(&self) -> RawPacketLoss {
        RawPacketLoss {
            loss_rate: self.loss_rate,
            correlation: Some(self.correlation),
            direction: self.direction,
        }
    }
}

impl Behavior for PacketLoss {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Corrupts
    }

    fn describe(&self) -> Option<String> {
        Some(self.loss_rate.to_string())
    }

    fn direction(&self) -> Option<Direction> {
        Some(self.direction)
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_works_only_on_tcp() {
        let keys = "kind = 'packet_loss', loss_rate = '5%'";
        assert_eq!(describe(keys).unwrap(), "packet_loss 5%");
        assert_eq!(admit(keys, "tcp"), Ok(()));
        assert!(admit(keys, "http").unwrap_err().contains("no meaning on http"));
    }
}
