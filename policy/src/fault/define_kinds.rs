//! The macro that turns the list of fault kinds into the `Kind` and `Effect` enums.

/// Each entry is a variant of `Effect`. A variant with parameters holds the type that implements
/// `KindDefinition`. For any other variant, that type has the variant's name and fields.
macro_rules! define_kinds {
    ($($variant:ident $(($parameters:ty))? $({ $field:ident: $field_type:ty })?,)*) => {
        /// A kind of fault, without its parameters.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Kind {
            $($variant,)*
        }

        /// A kind of fault with its parameters. The kind's file says what happens to the bytes that
        /// it holds when the fault ends.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Effect {
            $($variant $(($parameters))? $({ $field: $field_type })?,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[inline]
            fn properties(self) -> &'static KindProperties {
                match self {
                    $(Self::$variant => &<variant!(type $variant $(($parameters))?)>::PROPERTIES,)*
                }
            }

            /// The keys that this kind takes beside the common ones.
            pub fn keys(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => key_names::<variant!(raw $variant $(($parameters))?)>(),)*
                }
            }

            pub(super) fn parameter_schema(self, generator: &mut SchemaGenerator) -> Schema {
                match self {
                    $(Self::$variant => {
                        <variant!(raw $variant $(($parameters))?)>::json_schema(generator)
                    })*
                }
            }

            pub(super) fn read_effect(self, table: &Value) -> Result<Effect, KeyError> {
                match self {
                    $(Self::$variant => {
                        let variant!(definition read $variant $(($parameters))? $({ $field })?) =
                            <variant!(type $variant $(($parameters))?)>::from_raw(deserialize(table)?)?;
                        Ok(variant!(effect read $variant $(($parameters))? $({ $field })?))
                    })*
                }
            }
        }

        impl Effect {
            #[inline]
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$variant { .. } => Kind::$variant,)*
                }
            }

            #[inline]
            fn ask<T>(&self, question: impl FnOnce(&dyn Behavior) -> T) -> T {
                match self {
                    $(variant!(effect held $variant $(($parameters))? $({ $field })?) => {
                        question(variant!(borrow held $variant $(($parameters))? $({ $field })?))
                    })*
                }
            }

            pub(super) fn serialize_parameters<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(variant!(effect held $variant $(($parameters))? $({ $field })?) => {
                        let definition = variant!(borrow held $variant $(($parameters))? $({ $field })?);
                        definition.to_raw().serialize(out)
                    })*
                }
            }
        }
    };
}

/// Spells one entry of the list as a type, a pattern or an expression, whichever shape it has.
macro_rules! variant {
    (type $variant:ident ($parameters:ty)) => { $parameters };
    (type $variant:ident) => { $variant };

    (raw $($entry:tt)*) => { <variant!(type $($entry)*) as KindDefinition>::Raw };

    (effect $name:ident $variant:ident ($parameters:ty)) => { Effect::$variant($name) };
    (effect $name:ident $variant:ident $({ $field:ident })?) => { Effect::$variant $({ $field })? };

    (definition $name:ident $variant:ident ($parameters:ty)) => { $name };
    (definition $name:ident $variant:ident $({ $field:ident })?) => { $variant { $($field)? } };

    (borrow $name:ident $variant:ident ($parameters:ty)) => { $name };
    (borrow $name:ident $variant:ident $({ $field:ident })?) => { &$variant { $($field: *$field)? } };
}

pub(super) use {define_kinds, variant};
