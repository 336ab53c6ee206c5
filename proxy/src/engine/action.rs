//! What the engine tells a relay to do.

use brownout_policy::Moment;
use brownout_policy::fault::ErrorResponse;

/// What to do with a request or a response, once any delay is over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MessageAction<'a> {
    Forward,
    /// Do not forward it, and give the client this instead.
    Respond(InjectedResponse<'a>),
    /// Do not forward it, and disconnect the client.
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InjectedResponse<'a> {
    Error(&'a ErrorResponse),
    /// The upstream's head on a body that does not parse.
    CorruptBody,
}

/// What to do with the next bytes of a body or a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamAction {
    /// Forward this many bytes now.
    Forward(usize),
    /// Ask again at this time, or sooner if the faults change.
    HoldUntil(Moment),
    Cut(Cut),
}

/// How a fault ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    ResetBoth,
    /// The upstream gets a clean close, so that it finishes its work undisturbed.
    ResetClient,
    CloseBoth,
}
