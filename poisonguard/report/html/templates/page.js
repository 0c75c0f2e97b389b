// Links to anchors do not work in a sandboxed frame, so the contents are buttons.
document.querySelectorAll("nav button").forEach((button, at) => {
  button.onclick = () => scrollTo(0, document.querySelectorAll("section")[at].offsetTop - 8);
});

addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
