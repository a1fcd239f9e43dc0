//! How messages name the options of a build.
//!
//! The same option is `row_len` in Rust and Python, and `--row-len` on the command line. So no message has an
//! option's name written out. It gives the name of the field in `BuildOptions` to the front end's [`Spelling`].

/// Writes an option, and perhaps a value for it, as a front end's users would type it.
///
/// The function gets `("row_len", None)`, `("skip_bad", Some("true"))` or `("existing", Some("append"))`, for
/// example. The default spells them for Rust.
#[derive(Clone, Copy, Debug)]
pub struct Spelling(pub fn(option: &str, value: Option<&str>) -> String);

impl Spelling {
    /// The option by itself.
    pub(crate) fn name(self, option: &str) -> String {
        (self.0)(option, None)
    }

    /// The option set to a value.
    pub(crate) fn set(self, option: &str, value: &str) -> String {
        (self.0)(option, Some(value))
    }
}

impl Default for Spelling {
    fn default() -> Self {
        Self(|option, value| match (option, value) {
            ("files", None) => "Builder::files".to_owned(),
            ("chat_template", None) => "chat.template".to_owned(),
            ("chat_date", None) => "chat.date".to_owned(),
            ("chat_vars", None) => "chat.variables".to_owned(),
            ("chat", Some(_)) => "chat = Some(ChatOptions::default())".to_owned(),
            (_, None) => option.to_owned(),
            ("existing", Some("append")) => "existing = Existing::Append".to_owned(),
            ("existing", Some("overwrite")) => "existing = Existing::Overwrite".to_owned(),
            ("bos_id", Some(word)) => format!("bos_token = {word:?}"),
            ("special_tokens", Some("text")) => "special_tokens = SpecialTokens::Text".to_owned(),
            (_, Some(value)) => format!("{option} = {value}"),
        })
    }
}
