//! One `[[load.request]]`: a request or a statement that the load chooses by its weight.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::request::{RawRequest, Request};
use super::statement::{RawStatement, Statement};
use crate::file::{
    GivenKeys, KeyError, Name, OptionalWrapper, RequestTarget, number_schema, wrapper,
};
use crate::protocol::Protocol;

const WEIGHTS: RangeInclusive<f64> = 0.001..=1e6;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct WeightedRequest {
    pub name: Option<String>,
    pub weight: f64,
    pub path: String,
    /// It is not used if there is a statement.
    pub request: Request,
    pub statement: Option<Statement>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawWeightedRequest {
    /// For reports and objectives. By default its method and path
    name: Option<Name>,
    /// In place of the load's
    path: Option<RequestTarget>,
    /// How often it is chosen
    weight: Option<Weight>,
    #[serde(rename = "(flatten) request")]
    #[schemars(flatten)]
    request: RawRequest,
    #[serde(rename = "(flatten) statement")]
    #[schemars(flatten)]
    statement: RawStatement,
    #[serde(rename = "(flatten) given", skip_serializing)]
    #[schemars(skip)]
    given: GivenKeys,
}

wrapper! {
    #[derive(Serialize)]
    struct Weight(f64), number_schema(WEIGHTS), |value| value.number(WEIGHTS)
}

/// Refuses the keys of an HTTP request in a table that has a statement.
pub(super) fn refuse_http_keys(given: &GivenKeys) -> Result<(), KeyError> {
    for key in RawStatement::KEYS {
        given.refuse_together(key, RawRequest::SINGLE_REQUEST_KEYS)?;
        given.refuse_together(key, &["headers", "protocol", "step", "replay"])?;
    }
    Ok(())
}

impl RawWeightedRequest {
    pub fn validate(self, destination: &Destination) -> Result<WeightedRequest, KeyError> {
        let is_grpc = destination.protocol == Some(Protocol::Grpc);
        if self.request.has_grpc_message() && !is_grpc {
            let message = "in a mix, this needs protocol = \"grpc\" under [load]";
            return Err(KeyError::at("message_file", message));
        }
        refuse_http_keys(&self.given)?;
        Ok(WeightedRequest {
            name: self.name.inner(),
            weight: self.weight.inner_or(1.0),
            path: self.path.inner_or(destination.path().into()),
            request: self.request.validate(is_grpc)?,
            statement: self.statement.validate()?,
        })
    }
}

impl From<&WeightedRequest> for RawWeightedRequest {
    fn from(entry: &WeightedRequest) -> Self {
        let is_http = entry.statement.is_none();
        Self {
            name: entry.name.clone().map(Name),
            path: is_http.then(|| RequestTarget(entry.path.clone())),
            weight: Some(Weight(entry.weight)),
            request: if is_http { RawRequest::from(&entry.request) } else { RawRequest::default() },
            statement: entry.statement.as_ref().map(RawStatement::from).unwrap_or_default(),
            given: GivenKeys::default(),
        }
    }
}
