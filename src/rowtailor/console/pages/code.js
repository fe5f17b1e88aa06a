// One element for any number of lines, which reach the page as text nodes only.
const NAME = /^[\s+-]*(?:"(?:[^"\\]|\\.)*"|[\w.*]+):/;

export default {
  props: { lines: Array },
  template: `
    <div class="code" tabindex="0">
      <div v-for="[text, tone] in lines" :data-tone="tone"
        ><span class="name">{{ text.slice(0, nameLength(text)) }}</span
        >{{ text.slice(nameLength(text)) }}</div>
    </div>`,
  methods: { nameLength: (text) => text.match(NAME)?.[0].length ?? 0 },
};
