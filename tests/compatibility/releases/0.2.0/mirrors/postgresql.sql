CREATE TABLE public._rowtailor_marks (
    mark text NOT NULL,
    made_at bigint,
    cells text
);
CREATE TABLE public._rowtailor_tables (
    name text NOT NULL,
    format bigint,
    layout text
);
CREATE TABLE public.items (
    id integer NOT NULL,
    size bigint,
    price numeric,
    CONSTRAINT items_check CHECK (('made by rowtailor ca014d40a034'::text <> ''::text))
);
CREATE TABLE public.visits (
    page text,
    CONSTRAINT visits_check CHECK (('made by rowtailor 759a13254864'::text <> ''::text))
);
INSERT INTO public._rowtailor_marks VALUES ('5911f472348c94bf47558a4d6ab01799', NULL, 'filled');
INSERT INTO public._rowtailor_marks VALUES ('cb416984760441151078c2d4bd984590', 1798783360, NULL);
INSERT INTO public._rowtailor_marks VALUES ('9f0cc6c98d5c56357f5bbfefa99cb363', NULL, 'filled');
INSERT INTO public._rowtailor_marks VALUES ('952d1faaa01191e27c1a8bb3557e82c6', NULL, '1798783360609542');
INSERT INTO public._rowtailor_marks VALUES ('a834535f3c837303f4f3b8d37a8755a1', NULL, 'kwHZIGE0YWRhMGJjYWIzZDE4Y2ZlNTg5MmQzZWU2NDRjN2EykpKRAbBhMGY4ZDI1NDY4NWNiY2Q2kpEDsDMxMjY1NTRkZGUyNTM0NjI=');
INSERT INTO public._rowtailor_tables VALUES ('items', 2, '{"destination":"shop.public.items","epoch":"639b77941741437bb4dea4932d0622fd","key":["id"],"columns":{"id":{"kind":"integer","size":32},"size":{"kind":"integer","size":64},"price":{"kind":"decimal","scale":2,"is_exact":true}},"name":"items","owner":{"pipeline":"shop","environment":null,"source":"file"},"tag":"made by rowtailor ca014d40a034","lineage":{"tables":["public.items"],"columns":{"id":{"origins":{"id":["id"]},"rules":[],"is_copy":true},"size":{"origins":{"size":["size"]},"rules":[]},"price":{"origins":{"price":["price"]},"rules":[],"is_copy":true}},"source_columns":["id","price","size"]}}');
INSERT INTO public._rowtailor_tables VALUES ('visits', 2, '{"destination":"shop.public.visits","epoch":"17176faf6c434f5987abebdfd7da5af9","columns":{"page":{"kind":"text"}},"name":"visits","owner":{"pipeline":"shop","environment":null,"source":"file"},"tag":"made by rowtailor 759a13254864","lineage":{"tables":["public.visits"],"columns":{"page":{"origins":{"page":["page"]},"rules":[],"is_copy":true}},"source_columns":["page"]}}');
INSERT INTO public.items VALUES (1, 38, 42.75);
INSERT INTO public.items VALUES (3, 42, NULL);
INSERT INTO public.visits VALUES ('home');
ALTER TABLE ONLY public._rowtailor_marks
    ADD CONSTRAINT _rowtailor_marks_pkey PRIMARY KEY (mark);
ALTER TABLE ONLY public._rowtailor_tables
    ADD CONSTRAINT _rowtailor_tables_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
