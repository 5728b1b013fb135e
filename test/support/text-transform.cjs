// Lets tests import a file as its text, as the build's `text` loader does.
module.exports = { process: (text) => ({ code: `module.exports = ${JSON.stringify(text)};` }) };
