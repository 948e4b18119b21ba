//! The causes that numbers can show.

use std::fmt;

use tensorkeep_core::base::RotaryOrder;

/// Why a port's value is not the reference's. It prints as a sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cause {
    /// The port has NaN or infinite values.
    NotFinite,
    /// The port's output is a value that the reference does more to.
    MissingStep,
    /// The port's values are the reference's plus this.
    Offset(f64),
    /// They are the reference's times this.
    Scale(f64),
    /// Each channel is off by an amount of its own.
    ChannelOffset,
    /// Each channel is off by a factor of its own.
    ChannelScale,
    /// A norm's epsilon is larger by about this in the port.
    Epsilon(f64),
    /// A norm's weight is larger by this in the port.
    NormOffset(f64),
    /// The two apply different functions.
    Activation {
        /// The reference's.
        reference: &'static str,
        /// The port's.
        port: &'static str,
    },
    /// The port applies the activation to the other factor of a gated product.
    ExchangedGate,
    /// A square weight is transposed.
    TransposedWeight,
    /// The two halves of each row are swapped.
    SwappedHalves,
    /// The values are the same, in another order.
    OtherOrder,
    /// The port has, or rotates, query and key rows in this order, and the reference in the other.
    RotaryOrder(RotaryOrder),
    /// The rotary encodings have different bases. Zero stands for no rotation.
    RotaryBase {
        /// The reference's.
        reference: f64,
        /// The port's.
        port: f64,
    },
    /// The first position of a sequence agrees, and later ones don't.
    LaterPositions,
}

impl Cause {
    /// A word for its kind, for programs.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NotFinite => "not_finite",
            Self::MissingStep => "missing_step",
            Self::Offset(_) | Self::ChannelOffset | Self::NormOffset(_) => "offset",
            Self::Scale(_) | Self::ChannelScale => "scale",
            Self::Epsilon(_) => "epsilon",
            Self::Activation { .. } | Self::ExchangedGate => "activation",
            Self::TransposedWeight => "transposition",
            Self::SwappedHalves | Self::OtherOrder => "order",
            Self::RotaryOrder(_) | Self::RotaryBase { .. } => "rotary",
            Self::LaterPositions => "positions",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |by: f64| if by > 0.0 { "larger" } else { "smaller" };
        match *self {
            Self::NotFinite => f.write_str("the port has NaN or infinite values"),
            Self::MissingStep => f.write_str("the port stops here, and the reference has a further step"),
            Self::Offset(by) => write!(f, "an offset: the port's values are {} by {:.3e}", side(by), by.abs()),
            Self::Scale(by) => {
                write!(f, "a scale: the port's values are the reference's times {by:.4}, or over {:.4}", 1.0 / by)
            }
            Self::ChannelOffset => f.write_str("each channel has its own offset: a missing or different bias"),
            Self::ChannelScale => {
                f.write_str("each channel has its own scale: another norm's weight, or a batch norm's epsilon")
            }
            Self::Epsilon(by) => write!(f, "the norm's epsilon is {} in the port, by about {:.0e}", side(by), by.abs()),
            Self::NormOffset(by) => {
                let adds = if by > 0.0 { "port" } else { "reference" };
                write!(f, "an offset: only the {adds} adds 1 to the norm's weight")
            }
            Self::Activation { reference, port } => {
                write!(f, "another activation: the reference computes {reference}, and the port {port}")
            }
            Self::ExchangedGate => f.write_str("the activation is on the other factor: gate and up are swapped"),
            Self::TransposedWeight => {
                f.write_str("a transposition: the port's square weight is the reference's, transposed")
            }
            Self::SwappedHalves => f.write_str("the two halves of each row are swapped"),
            Self::OtherOrder => f.write_str(
                "the values are the same in another order: a transposition, or a reshape used instead of one",
            ),
            Self::RotaryOrder(port) => {
                write!(f, "the rotary order: the port has {port}, and the reference {}", port.other())
            }
            Self::RotaryBase { port: 0.0, .. } => f.write_str("only the reference has a rotary encoding"),
            Self::RotaryBase { reference: 0.0, .. } => f.write_str("only the port has a rotary encoding"),
            Self::RotaryBase { reference, port } => {
                write!(f, "the rotary base is {port} in the port, and {reference} in the reference")
            }
            Self::LaterPositions => f.write_str(
                "the first position agrees and later ones don't: look at the rotary order or other encoding of \
                 positions, and at the attention's scale and mask",
            ),
        }
    }
}
