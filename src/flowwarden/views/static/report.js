document.getElementById("search").addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  for (const row of document.querySelectorAll("#findings li")) {
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
});
