// Says whether what is on the screen is stored. Only the browser knows of keys that are on their way.
const EVENTS = ["input", "focusin", "focusout", "keyup", "click"];

export default {
  props: { label: String, isUnsaved: Boolean, seen: Number },
  emits: ["edit", "typing"],
  template: `
    <div role="status" :data-unsaved="isUnsaved || edits > seen ? '' : null"
      >{{ hasEntry ? "Not saved yet" : edits > seen ? "Saving…" : label }}</div>`,
  data: () => ({ edits: 0, hasEntry: false, isTyping: false }),
  watch: {
    isTyping(value) { this.$emit("typing", value); },
  },
  methods: {
    note(event) {
      const number = event.type === "input" ? ++this.edits : 0;
      // By then the field has sent its own value, and the server reads messages in order.
      setTimeout(() => {
        if (number) this.$emit("edit", number);
        this.hasEntry = Boolean(typedEntry());
        this.isTyping = document.activeElement.matches("input, textarea, .cm-content");
      });
    },
  },
  mounted() { EVENTS.forEach((name) => addEventListener(name, this.note, true)); },
  unmounted() { EVENTS.forEach((name) => removeEventListener(name, this.note, true)); },
};
