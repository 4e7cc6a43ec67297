//! The labels of an einsum's axes, and NumPy's grammar for them.

use std::fmt;
use std::str::FromStr;

use smallvec::SmallVec;

use crate::tensor::{Error, MAX_RANK, refuse};

pub const MAX_OPERANDS: usize = 16_384;
/// Room for that many terms of the most axes, in the widest letters.
const MAX_TEXT_BYTES: usize = 8 << 20;

/// The name of an axis in a [`EinsumSpec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Label {
    /// `...`: all the axes that have no other label. They broadcast, lined up from the last.
    Ellipsis,
    /// As in `"ij,jk"`.
    Letter(char),
    /// For networks with more axes than there are letters.
    Number(usize),
}

impl From<char> for Label {
    fn from(letter: char) -> Self {
        Self::Letter(letter)
    }
}

impl From<usize> for Label {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ellipsis => f.write_str("..."),
            Self::Letter(letter) => write!(f, "{letter:?}"),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

pub type Term = SmallVec<[Label; 4]>;

/// What an einsum computes: a label for each axis of each operand, and of the output.
///
/// Parse one from NumPy's notation, or list the labels. An implicit output has the ellipsis, and
/// then the labels that occur once, in order.
///
/// ```
/// use unsnag::EinsumSpec;
///
/// let parsed: EinsumSpec = "ij, jk -> ik".parse()?;
/// assert_eq!(parsed, EinsumSpec::new([['i', 'j'], ['j', 'k']]).output(['i', 'k']));
/// let ring = EinsumSpec::new((0..300).map(|site| [site, (site + 1) % 300]));
/// # Ok::<(), unsnag::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EinsumSpec {
    pub(super) inputs: Vec<Term>,
    pub(super) output: Option<Term>,
}

impl EinsumSpec {
    /// The labels of each operand, with an implicit output.
    pub fn new(
        operands: impl IntoIterator<Item = impl IntoIterator<Item = impl Into<Label>>>,
    ) -> Self {
        // One too many is enough for a plan to refuse.
        let inputs = operands.into_iter().take(MAX_OPERANDS + 1).map(term).collect();
        Self { inputs, output: None }
    }

    /// Names the axes of the output. All other labels are summed over.
    #[must_use]
    pub fn output(self, labels: impl IntoIterator<Item = impl Into<Label>>) -> Self {
        Self { output: Some(term(labels)), ..self }
    }
}

fn term(labels: impl IntoIterator<Item = impl Into<Label>>) -> Term {
    labels.into_iter().take(MAX_RANK + 2).map(Into::into).collect()
}

pub fn check_operand_count(count: usize) -> Result<(), Error> {
    match count {
        0 => refuse!(Spec, "an einsum needs at least one operand"),
        1..=MAX_OPERANDS => Ok(()),
        _ => refuse!(TooLarge, "an einsum can have at most {MAX_OPERANDS} operands"),
    }
}

/// Letters are ASCII ones, as in NumPy, and every character from `À` on, as in `opt_einsum`. An error
/// names the position of a character that does not belong.
impl FromStr for EinsumSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_TEXT_BYTES {
            refuse!(TooLarge, "the spec is {} bytes long, past the limit of 8 MiB", text.len());
        }
        let (mut inputs, mut term, mut in_output) = (Vec::new(), Term::new(), false);
        let mut characters = text.chars().zip(1usize..);
        while let Some((character, position)) = characters.next() {
            let mut follows = |wanted| characters.next().is_some_and(|next| next.0 == wanted);
            let mut mistake = None;
            match character {
                'a'..='z' | 'A'..='Z' | 'À'.. => term.push(Label::Letter(character)),
                '.' if follows('.') && follows('.') => term.push(Label::Ellipsis),
                '.' => mistake = Some("is not part of a '...'"),
                ',' | '-' if in_output => mistake = Some("comes after the '->'"),
                '-' if !follows('>') => mistake = Some("is not part of a '->'"),
                ',' | '-' => {
                    inputs.push(std::mem::take(&mut term));
                    check_operand_count(inputs.len())?;
                    in_output = character == '-';
                }
                _ if character.is_ascii_whitespace() => {}
                _ => mistake = Some("is not a letter, so it cannot be a label"),
            }
            if let Some(mistake) = mistake {
                refuse!(Spec, "{character:?}, at position {position} of the spec, {mistake}");
            }
            if term.len() > MAX_RANK + 1 {
                refuse!(TooLarge, "a term of the spec has more than the limit of {MAX_RANK} axes");
            }
        }
        if in_output {
            return Ok(Self { inputs, output: Some(term) });
        }
        inputs.push(term);
        Ok(Self { inputs, output: None })
    }
}
