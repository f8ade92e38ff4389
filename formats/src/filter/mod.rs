//! The `--where` condition, parsed but not yet bound to a table's columns.

mod constant;
pub(crate) mod evaluate;
mod operand;

use sinter_common::{Error, Result};
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use self::constant::literal;
use self::operand::Operand;

/// These limits are far above real use, and low enough that a chain of conditions cannot exhaust the stack.
const LONGEST_FILTER: usize = 1 << 20;
const MOST_CONNECTIVES: usize = 500;
const STACK_BYTES: usize = 64 << 20;
const LONGEST_COMPARISON: usize = 100;
const MOST_NESTED_KEYWORDS: usize = 16;

/// A condition in SQL on columns and partition fields. It picks files, never rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub(crate) condition: Condition<Comparison>,
    /// Whether a comparison that does not fit the table counts as true, as those of a query's other tables must.
    pub(crate) is_lenient: bool,
}

/// A condition without negations.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition<T> {
    All(Vec<Condition<T>>),
    Any(Vec<Condition<T>>),
    Leaf(T),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Comparison {
    /// The column's name, with dots between the names of nested fields.
    pub(crate) column: String,
    /// Literals stay text until the column's type is known.
    pub(crate) test: Test<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test<T> {
    IsNull,
    IsNotNull,
    Compare(Operator, T),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Operator {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Operator {
    fn negated(self) -> Self {
        use Operator::{Eq, Ge, Gt, Le, Lt, Ne};
        match self {
            Eq => Ne,
            Ne => Eq,
            Lt => Ge,
            Le => Gt,
            Gt => Le,
            Ge => Lt,
        }
    }

    /// Returns the operator for the same comparison with its sides swapped.
    fn mirrored(self) -> Self {
        use Operator::{Eq, Ge, Gt, Le, Lt, Ne};
        match self {
            Eq | Ne => self,
            Lt => Gt,
            Le => Ge,
            Gt => Lt,
            Ge => Le,
        }
    }
}

impl<T> Condition<T> {
    pub(crate) const ALWAYS: Self = Self::All(Vec::new());

    /// Replaces each leaf by a condition.
    pub(crate) fn expand<U>(&self, bind: &impl Fn(&T) -> Condition<U>) -> Condition<U> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.expand(bind)).collect();
        match self {
            Self::All(parts) => Condition::All(each(parts)),
            Self::Any(parts) => Condition::Any(each(parts)),
            Self::Leaf(leaf) => bind(leaf),
        }
    }

    pub(crate) fn leaves(&self) -> Vec<&T> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::leaves).collect(),
            Self::Leaf(leaf) => vec![leaf],
        }
    }

    fn try_map<U>(&self, bind: &impl Fn(&T) -> Result<U>) -> Result<Condition<U>> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.try_map(bind)).collect::<Result<_>>();
        Ok(match self {
            Self::All(parts) => Condition::All(each(parts)?),
            Self::Any(parts) => Condition::Any(each(parts)?),
            Self::Leaf(leaf) => Condition::Leaf(bind(leaf)?),
        })
    }

    pub(crate) fn holds(&self, test: &impl Fn(&T) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(test)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(test)),
            Self::Leaf(leaf) => test(leaf),
        }
    }
}

impl Filter {
    /// Finds each comparison's column in a table.
    pub(crate) fn bind<T>(&self, bind: impl Fn(&Comparison) -> Result<T>) -> Result<Condition<T>> {
        if self.is_lenient {
            return Ok(self.condition.expand(&|leaf| bind(leaf).map_or(Condition::ALWAYS, Condition::Leaf)));
        }
        self.condition.try_map(&bind).map_err(|error| error.context("the filter is unusable"))
    }
}

impl std::str::FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            if text.len() > LONGEST_FILTER {
                return Err(Error::usage("it is longer than 1 MiB"));
            }
            let tokens =
                Tokenizer::new(&GenericDialect {}, text).tokenize_with_location().map_err(Error::usage)?;
            check_depth(tokens.iter().map(|token| &token.token))?;
            if is_slow_to_parse(tokens.iter().map(|token| &token.token)) {
                return Err(Error::usage(format!(
                    "it has over {MOST_NESTED_KEYWORDS} levels of nested calls"
                )));
            }
            let mut parser = Parser::new(&GenericDialect {}).with_tokens_with_locations(tokens);
            let syntax =
                |error: ParserError| Error::usage(error.to_string().trim_start_matches("sql parser error: "));
            let expression = parser.parse_expr().map_err(syntax)?;
            match parser.peek_token().token {
                Token::EOF => condition(&expression, false),
                extra => Err(Error::usage(format!("`{extra}` follows the end of the condition"))),
            }
        };
        let example = "write it like \"ts >= '2025-01-01' AND region IN ('eu', 'us')\"";
        // Unoptimised, the parser's frames are too large for an async thread's stack.
        let parsed = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse);
            let joined = thread.map_err(Error::unavailable)?.join();
            joined.unwrap_or_else(|_| Err(Error::usage("it cannot be parsed")))
        });
        parsed
            .map(|condition| Self { condition, is_lenient: false })
            .map_err(|error| error.context("the filter is unusable").remedy(example))
    }
}

/// When a keyword with parentheses, such as `CAST(…)`, does not parse, the parser tries it again as a function. So
/// each level of them doubles the time that a mistake inside takes.
pub(crate) fn is_slow_to_parse<'a>(tokens: impl Iterator<Item = &'a Token>) -> bool {
    let (mut depths, mut is_after_keyword) = (Vec::new(), false);
    tokens.filter(|token| !matches!(token, Token::Whitespace(_))).any(|token| {
        match token {
            Token::LParen => depths.push(depths.last().unwrap_or(&0) + usize::from(is_after_keyword)),
            Token::RParen => drop(depths.pop()),
            _ => {}
        }
        let is_plain = |keyword| matches!(keyword, Keyword::NoKeyword | Keyword::AND | Keyword::OR);
        is_after_keyword = matches!(token, Token::Word(word) if !is_plain(word.keyword));
        depths.last().is_some_and(|depth| *depth > MOST_NESTED_KEYWORDS)
    })
}

/// The parser nests a chain of operators without limit, and the result would overflow the stack.
fn check_depth<'a>(tokens: impl Iterator<Item = &'a Token>) -> Result<()> {
    let (mut connectives, mut since, mut is_listed) = (0, 0, false);
    for token in tokens.filter(|token| !matches!(token, Token::Whitespace(_))) {
        match token {
            Token::Word(word) if matches!(word.keyword, Keyword::AND | Keyword::OR) => {
                (connectives, since) = (connectives + 1, 0)
            }
            Token::Comma | Token::Number(..) | Token::SingleQuotedString(_) => {}
            // The items of a long list may each have a sign or a type.
            _ => since += usize::from(!is_listed),
        }
        is_listed = *token == Token::Comma;
        if connectives > MOST_CONNECTIVES || since > LONGEST_COMPARISON {
            return Err(Error::usage(format!(
                "it has over {MOST_CONNECTIVES} ANDs and ORs, or over {LONGEST_COMPARISON} words and signs between two"
            )));
        }
    }
    Ok(())
}

pub(crate) fn condition(expression: &Expr, negate: bool) -> Result<Condition<Comparison>> {
    let join = |all: bool, parts| if all == negate { Condition::Any(parts) } else { Condition::All(parts) };
    let leaf = |name: &Expr, test| Operand::of(name).map(|operand| operand.test(test));
    let compare = |name: &Expr, operator: Operator, value: &Expr, negate: bool| {
        let value = literal(value)?;
        Operand::of(name)?.compare(if negate { operator.negated() } else { operator }, value)
    };
    let unsupported = || Error::usage(format!("`{expression}` is not a comparison of a column with a value"));
    match expression {
        Expr::Nested(inner) => condition(inner, negate),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => condition(expr, !negate),
        Expr::IsNull(name) => leaf(name, if negate { Test::IsNotNull } else { Test::IsNull }),
        Expr::IsNotNull(name) => leaf(name, if negate { Test::IsNull } else { Test::IsNotNull }),
        Expr::InList { expr, list, negated } => {
            let parts = list.iter().map(|value| compare(expr, Operator::Eq, value, negate != *negated));
            Ok(join(*negated, parts.collect::<Result<_>>()?))
        }
        Expr::Between { expr, negated, low, high } => {
            let outside = negate != *negated;
            let from = compare(expr, Operator::Ge, low, outside)?;
            Ok(join(!negated, vec![from, compare(expr, Operator::Le, high, outside)?]))
        }
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            Ok(join(*op == BinaryOperator::And, vec![condition(left, negate)?, condition(right, negate)?]))
        }
        Expr::BinaryOp { left, op, right } => {
            let operator = match op {
                BinaryOperator::Eq => Operator::Eq,
                BinaryOperator::NotEq => Operator::Ne,
                BinaryOperator::Lt => Operator::Lt,
                BinaryOperator::LtEq => Operator::Le,
                BinaryOperator::Gt => Operator::Gt,
                BinaryOperator::GtEq => Operator::Ge,
                _ => return Err(unsupported()),
            };
            match (Operand::of(left), literal(left)) {
                (Err(_), Ok(_)) => compare(right, operator.mirrored(), left, negate),
                _ => compare(left, operator, right, negate),
            }
        }
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
            leaf(expression, Test::Compare(Operator::Eq, (!negate).to_string()))
        }
        _ => Err(unsupported()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values of `x` from 0 to 4 that a filter lets through.
    fn matching(text: &str) -> Vec<i32> {
        let filter: Filter = text.parse().unwrap();
        let test = |x: i32, comparison: &Comparison| match &comparison.test {
            Test::IsNull => false,
            Test::IsNotNull => true,
            Test::Compare(operator, value) => {
                let order = x.cmp(&value.parse().unwrap());
                [order.is_eq(), order.is_ne(), order.is_lt(), order.is_le(), order.is_gt(), order.is_ge()]
                    [*operator as usize]
            }
        };
        (0..5).filter(|x| filter.condition.holds(&|comparison| test(*x, comparison))).collect()
    }

    #[test]
    fn each_form_and_its_negation_split_the_values() {
        for (text, expected) in [
            ("x = 1 OR 3 <= x", &[1, 3, 4][..]),
            ("x > -1 AND x != \"2\" AND x < '4'", &[0, 1, 3]),
            ("x IN (0, 4)", &[0, 4]),
            ("x NOT IN (0, 4)", &[1, 2, 3]),
            ("x BETWEEN 1 AND 2", &[1, 2]),
            ("x NOT BETWEEN 1 AND 2", &[0, 3, 4]),
            ("x BETWEEN 2 - 1 AND 2 * (0.5 + 1)", &[1, 2, 3]),
            ("x IS NULL", &[]),
        ] {
            assert_eq!(matching(text), expected, "{text}");
            let others: Vec<_> = (0..5).filter(|x| !expected.contains(x)).collect();
            assert_eq!(matching(&format!("NOT ({text})")), others, "NOT {text}");
        }
    }

    #[test]
    fn no_chain_overflows_the_stack_and_lists_may_be_long() {
        for link in
            ["or x=1", "+1", "=1", " IS NULL", "::int", " XOR x", "[1]", ".x", " IN (1, 2)", " OR x+x+x+x"]
        {
            for (links, around) in [(499, "f"), (499, ""), (20_000, "f"), (20_000, "")] {
                let text = format!("{around}(x=1{})", link.repeat(links));
                assert_eq!(
                    text.parse::<Filter>().is_ok(),
                    (link, links, around) == ("or x=1", 499, ""),
                    "{link}"
                );
            }
        }
        assert_eq!(matching(&format!("x IN (2{})", ", -7".repeat(20_000))), [2]);
    }

    #[test]
    fn anything_else_is_refused_with_an_example() {
        let (deep, long) = ("(".repeat(5000), vec!["x = 1"; 5000].join(" OR "));
        let casts = "CAST(".repeat(45) + "x";
        for text in [
            "",
            "x >",
            "x = y",
            "x = 1 y",
            "f(x) = 1",
            "x = NULL",
            "x = 1; DROP TABLE t",
            &deep,
            &long,
            &casts,
        ] {
            assert!(text.parse::<Filter>().unwrap_err().to_string().contains("write it like"), "{text}");
        }
    }
}
