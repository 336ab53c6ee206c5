//! The protocols that a proxy can speak. All that this crate knows about one is its entry in the list.

use schemars::json_schema;

use crate::file::{impl_file_value, match_keyword};
use crate::{command, wire};

/// The list of protocols whose requests are commands, as `Variant in module => properties`.
///
/// It is a macro so that the data plane can use the same list: it finds each protocol's codec at
/// `codec::module::Variant`. The list is passed to the macro that `$user` names.
#[macro_export]
macro_rules! with_command_protocols {
    ($user:ident) => {
        $user! {
            Redis in redis => Properties {
                url_schemes: &["redis"],
                names_nodes: true,
                ..Properties::new("redis", Framing::Commands)
            },
            Postgres in postgres => Properties {
                url_schemes: &["postgres", "postgresql"],
                negotiates_tls: true,
                check_command: command::check_postgres_statement,
                check_error_code: command::check_sqlstate,
                ..Properties::new("postgres", Framing::Commands)
            },
            Mysql in mysql => Properties {
                url_schemes: &["mysql", "mariadb"],
                negotiates_tls: true,
                check_command: command::check_mysql_statement,
                check_error_code: wire::mysql::check_error_code,
                ..Properties::new("mysql", Framing::Commands)
            },
            Amqp in amqp => Properties {
                url_schemes: &["amqp", "amqps", "rabbitmq"],
                is_broker: true,
                check_command: wire::amqp::check_method,
                check_error_code: wire::amqp::check_error_code,
                ..Properties::new("amqp", Framing::Commands)
            },
            Kafka in kafka => Properties {
                url_schemes: &["kafka"],
                is_broker: true,
                names_nodes: true,
                check_command: wire::kafka::check_api_name,
                check_error_code: wire::kafka::check_error_code,
                ..Properties::new("kafka", Framing::Commands)
            },
            Mongodb in mongodb => Properties {
                url_schemes: &["mongodb"],
                names_nodes: true,
                check_error_code: wire::mongodb::check_error_code,
                ..Properties::new("mongodb", Framing::Commands)
            },
        }
    };
}

macro_rules! define_protocols {
    ($($variant:ident in $module:ident => $properties:expr,)*) => {
        /// What the upstream speaks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Protocol {
            Http,
            Http2,
            Grpc,
            Tcp,
            $($variant,)*
        }

        impl Protocol {
            pub const ALL: [Self; 4 + [$(Self::$variant),*].len()] =
                [Self::Http, Self::Http2, Self::Grpc, Self::Tcp, $(Self::$variant),*];

            #[inline]
            const fn properties(self) -> Properties {
                match self {
                    Self::Http => Properties::new("http", Framing::Http1),
                    Self::Http2 => Properties::new("http2", Framing::Http2),
                    Self::Grpc => Properties::new("grpc", Framing::Http2),
                    Self::Tcp => Properties::new("tcp", Framing::Bytes),
                    $(Self::$variant => $properties,)*
                }
            }
        }
    };
}

with_command_protocols!(define_protocols);

struct Properties {
    /// The name in files and reports.
    name: &'static str,
    framing: Framing,
    /// The schemes of its connection strings, which get advice when they are given as an upstream
    /// or as the protocol.
    url_schemes: &'static [&'static str],
    /// Whether TLS starts with a request inside the protocol, rather than with the connection.
    negotiates_tls: bool,
    /// Whether its server delivers a message again until a consumer acknowledges it.
    is_broker: bool,
    /// Whether its server tells clients the addresses of the other nodes in its cluster.
    names_nodes: bool,
    /// Refuses a `command` that a fault could never match.
    check_command: fn(&str) -> Result<(), String>,
    /// Refuses a `code` that an injected error could not carry.
    check_error_code: fn(&str) -> Result<(), String>,
}

/// How a protocol's traffic divides into requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Http1,
    Http2,
    /// A request is a database's command.
    Commands,
    /// There are no requests, only connections.
    Bytes,
}

impl Properties {
    const fn new(name: &'static str, framing: Framing) -> Self {
        Self {
            name,
            framing,
            url_schemes: &[],
            negotiates_tls: false,
            is_broker: false,
            names_nodes: false,
            check_command: |_| Ok(()),
            check_error_code: |_| Ok(()),
        }
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    #[inline]
    pub fn is_http(self) -> bool {
        matches!(self.properties().framing, Framing::Http1 | Framing::Http2)
    }

    #[inline]
    pub fn is_http_2(self) -> bool {
        self.properties().framing == Framing::Http2
    }

    /// Whether a request is a database's command.
    #[inline]
    pub fn has_commands(self) -> bool {
        self.properties().framing == Framing::Commands
    }

    /// Whether traffic is measured and faulted by the request, rather than by the connection.
    #[inline]
    pub fn has_requests(self) -> bool {
        self.properties().framing != Framing::Bytes
    }

    /// Whether TLS starts with a request inside the protocol, rather than with the connection.
    pub fn negotiates_tls(self) -> bool {
        self.properties().negotiates_tls
    }

    /// Whether its server delivers a message again until a consumer acknowledges it.
    pub fn is_broker(self) -> bool {
        self.properties().is_broker
    }

    /// Whether its server tells clients the addresses of the other nodes in its cluster.
    pub fn names_nodes(self) -> bool {
        self.properties().names_nodes
    }

    pub(crate) fn check_command(self, command: &str) -> Result<(), String> {
        (self.properties().check_command)(command)
    }

    pub(crate) fn check_error_code(self, code: &str) -> Result<(), String> {
        (self.properties().check_error_code)(code)
    }

    pub(crate) fn from_url_scheme(scheme: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.properties().url_schemes.contains(&scheme))
    }

    /// Finds the protocol with this name among `allowed`.
    pub(crate) fn parse(name: &str, allowed: &[Self]) -> Result<Self, String> {
        let found =
            match_keyword(name, allowed.iter().map(|protocol| (protocol.name(), *protocol)));
        match Self::from_url_scheme(&name.to_lowercase()) {
            Some(meant) if found.is_err() && allowed.contains(&meant) => {
                Err(format!("{name:?} is not supported; did you mean `{}`?", meant.name()))
            }
            _ => found,
        }
    }

    /// Names the protocols that have a property, for a message such as "this is for redis and postgres".
    pub(crate) fn names_where(has_property: fn(Self) -> bool) -> String {
        let matching = Self::ALL.into_iter().filter(|protocol| has_property(*protocol));
        let names: Vec<&str> = matching.map(Self::name).collect();
        match names.split_last() {
            Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
            _ => names.concat(),
        }
    }
}

impl_file_value!(Protocol, json_schema!({ "enum": Protocol::ALL.map(Protocol::name) }), |value| {
    Protocol::parse(value.text()?, &Protocol::ALL)
});
